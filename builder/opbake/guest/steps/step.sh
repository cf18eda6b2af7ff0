#!/bin/sh
# Runs one build step with the machine's network settings, which arrive as secrets and so stay out of layers.
set -eu
secrets=/run/secrets

if [ -s $secrets/settings ]; then
    . $secrets/settings
fi
if [ -s $secrets/ca ]; then
    export SSL_CERT_FILE=$secrets/ca PIP_CERT=$secrets/ca GIT_SSL_CAINFO=$secrets/ca REQUESTS_CA_BUNDLE=$secrets/ca
fi
if [ -s $secrets/netrc ]; then
    export NETRC=$secrets/netrc
fi

cd /opt/opbake
"$@" || { echo "[opbake:failed]" && exit 1; }

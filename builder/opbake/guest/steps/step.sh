#!/bin/sh
# Runs one build step with the machine's network settings, which arrive as secrets and so stay out of layers.
# Sourced with no arguments, it only loads those settings.
secrets=/run/secrets

if [ -s $secrets/settings ]; then
    . $secrets/settings || exit
fi
if [ -s $secrets/ca ]; then
    bundle=$secrets/ca
    # A bundle that is too large for one secret comes in two parts. /dev/shm is no part of a layer.
    if [ -n "${OPBAKE_MORE_CA:-}" ]; then
        bundle=/dev/shm/opbake-ca.pem
        printf '%s' "$OPBAKE_MORE_CA" | cat - $secrets/ca >$bundle || exit
    fi
    export SSL_CERT_FILE=$bundle PIP_CERT=$bundle GIT_SSL_CAINFO=$bundle REQUESTS_CA_BUNDLE=$bundle
fi
if [ -s $secrets/netrc ]; then
    export NETRC=$secrets/netrc
fi

if [ $# -gt 0 ]; then
    cd /opt/opbake && "$@" || { echo "[opbake:failed]" && exit 1; }
fi

#!/bin/sh
# The steps that need the base's package manager. In shell, because a base may have no Python yet.
#
#   system.sh python VERSION       make `python3` that version, in a virtualenv unless it already has torch
#   system.sh compiler PACKAGE...  a C++ compiler, Python's headers and more packages
#   system.sh runtime-compiler     what Triton needs: a C compiler, and the headers of libc and Python
#   system.sh install PACKAGE...   packages: NAME, apt:NAME or dnf:NAME; A|B takes the first that exists
#   system.sh upgrade              the distribution's updates to what is installed
set -euf
venv=/opt/opbake/venv

has() { command -v "$1" >/dev/null 2>&1; }
stage() { echo "[opbake] $1"; }
refuse() {
    printf '[opbake:error] {"code": "%s", "message": "%s", "fix": "%s"}\n' "$1" "$2" "$3"
    exit 1
}

if has apt-get; then
    family=apt
    apt() {
        DEBIAN_FRONTEND=noninteractive apt-get -q -y -o Acquire::Retries=3 \
            ${SSL_CERT_FILE:+-o Acquire::https::CAInfo=$SSL_CERT_FILE} "$@"
    }
    installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }
    refresh() { apt update; }
    # By itself, apt only warns of an archive that it cannot reach.
    refresh_all() { apt -o APT::Update::Error-Mode=any update; }
    # Without Pattern-Only, a name that apt does not know is tried as a regular expression.
    add() { apt -o APT::Cmd::Pattern-Only=true --no-install-recommends install "$@"; }
    available() { add --simulate "$1" >/dev/null 2>&1; }
    # A vendor's own repository is left alone: its libraries must stay those that torch was built with.
    upgrade() {
        outdated=$(apt --simulate dist-upgrade | sed -nE 's/^Inst ([^ ]+) \[.* (Debian|Debian-Security|Ubuntu):.*/\1/p')
        [ -z "$outdated" ] || add --only-upgrade -o Dpkg::Options::=--force-confold $outdated
    }
    tidy() { apt-get clean && find /var/lib/apt/lists -mindepth 1 -delete; }
else
    family=dnf
    manager=$(command -v dnf || command -v microdnf || true)
    dnf() {
        [ -n "$manager" ] || refuse no-package-manager "The base has none of apt, dnf and microdnf." \
            "Choose a Debian, Ubuntu or UBI base."
        # microdnf takes this option only for repositories, hence the pattern.
        "$manager" -y ${SSL_CERT_FILE:+--setopt=*.sslcacert=$SSL_CERT_FILE} "$@"
    }
    installed() { rpm --quiet -q --whatprovides "$1" 2>/dev/null; }
    refresh() { dnf makecache; }
    refresh_all() { refresh; }
    add() { dnf --setopt=install_weak_deps=0 --nodocs install "$@"; }
    # microdnf cannot search by what a package provides, so it may install a name that this does not find.
    available() { dnf repoquery "$1" 2>/dev/null | grep -qF -- "$1"; }
    upgrade() { dnf --setopt=install_weak_deps=0 --nodocs upgrade; }
    tidy() { dnf clean all; }
fi

first_that_is() {
    for name in $(echo "$2" | tr '|' ' '); do
        if "$1" "$name"; then echo "$name" && return; fi
    done
    return 1
}

# On failure, $unknown names the package that the distribution lacks, if that was the cause.
try_install() {
    wanted='' chosen='' unknown=''
    for package in "$@"; do
        case $package in
            "$family":*) package=${package#*:} ;;
            apt:* | dnf:*) continue ;;
        esac
        first_that_is installed "$package" >/dev/null || wanted="$wanted $package"
    done
    [ -n "$wanted" ] || return 0
    refresh || return
    for package in $wanted; do
        case $package in
            *'|'*) package=$(first_that_is available "$package") || package=${package%%|*} ;;
        esac
        chosen="$chosen $package"
    done
    if add $chosen; then
        tidy
        return
    fi
    # Each question takes a second or more, so they are asked only now.
    for package in $wanted; do
        first_that_is available "$package" >/dev/null || { unknown=$package && break; }
    done
    return 1
}

install() {
    try_install "$@" && return
    [ -n "$unknown" ] || exit 1
    [ "$unknown" != libaio-devel ] || refuse unknown-package \
        "The base's repositories have no libaio-devel, which async_io and gds need. UBI leaves it out." \
        "Set build_base: to an image of the same release that has it, such as docker.io/library/almalinux:9."
    case $unknown in *ibverbs* | librdmacm*)
        refuse unknown-package "The base's repositories have no $unknown, which InfiniBand and RoCE need." \
            "Choose a base whose repositories have it, or set rdma: false."
    esac
    refuse unknown-package "The base's distribution has no package $unknown." \
        "Check the name under system:, and that this machine reaches the distribution's archive."
}

find_python() {
    for name in python3 "python$1" python; do
        if [ "$("$name" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$1" ]; then
            command -v "$name" && return
        fi
    done
    return 1
}

python_has() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"; }

set_up_python() {
    [ "$(uname -m)" = @MACHINE@ ] || refuse unsupported-platform "The base is for $(uname -m)." \
        "opbake builds @TITLE@ images: use an @TITLE@ engine."
    # DeepSpeed's CPU ops use OpenMP, and the launcher calls hostname.
    basics='ca-certificates hostname apt:libgomp1 dnf:libgomp dnf:libstdc++'
    if python=$(find_python "$1"); then
        install $basics
    else
        # Only a package that does not exist is Python's fault. Any other failure is the package manager's.
        try_install $basics "python$1" "apt:python$1-venv" || [ -n "$unknown" ] || exit 1
        python=$(find_python "$1") || refuse python-unavailable \
            "The base has no Python $1, and its distribution's package python$1 could not be installed." \
            "Set python: to a version that the base or its distribution has, or choose another base."
    fi
    if python_has "$python" torch; then
        mkdir -p $venv/bin
        [ "$python" = "$(command -v python3)" ] || ln -s "$python" $venv/bin/python3
    else
        python_has "$python" ensurepip || install "apt:python$1-venv"
        "$python" -m venv $venv
    fi
}

host_keys() (set +f && echo /etc/ssh/ssh_host_*_key*)

# Installing sshd generates host keys, which every container of the image would share.
install_without_host_keys() {
    before=" $(host_keys) "
    install "$@"
    for key in $(host_keys); do
        case $before in *" $key "*) ;; *) rm -f "$key" ;; esac
    done
}

python_headers() {
    python3 - <<'PYTHON'
import os, sys, sysconfig
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    print("apt:libpython{0}.{1}-dev dnf:python{0}.{1}-devel".format(*sys.version_info))
PYTHON
}

command=$1 && shift
case $command in
    python) stage "installing Python" && set_up_python "$1" ;;
    compiler) stage "installing compilers" && install bash apt:g++ dnf:gcc-c++ $(python_headers) "$@" ;;
    runtime-compiler) stage "installing a C compiler" && install gcc apt:libc6-dev dnf:glibc-devel $(python_headers) ;;
    install) stage "installing system packages" && install_without_host_keys "$@" ;;
    upgrade) stage "installing OS updates" && refresh_all && upgrade && tidy ;;
esac

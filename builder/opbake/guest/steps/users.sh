#!/bin/sh
# Makes the image usable by its own account and by any other, in any kind of session.
#
#   users.sh UID DS_ACCELERATOR VENDOR_FOLDERS
set -eu
uid=$1 accelerator=$2 vendor_folders=$3

# With `x` for a password and no shadow entry, PAM would refuse the account over SSH.
echo "opbake:*:$uid:$uid::/home/opbake:/bin/sh" >>/etc/passwd
echo "opbake:x:$uid:" >>/etc/group
install -d -o "$uid" -g "$uid" /home/opbake
install -d -m 1777 /workspace

packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
install -D -m 644 /opt/opbake/guest/opbake_user.py "$packages/opbake_user.py"
echo "import opbake_user; opbake_user.set_up($vendor_folders)" >"$packages/opbake_user.pth"

# A session over SSH starts without the image's ENV, and reads these through PAM.
printf 'PATH="%s"\nDS_ACCELERATOR=%s\n' "$PATH" "$accelerator" >>/etc/environment

mkdir -p /etc/profile.d
cat >/etc/profile.d/00-opbake.sh <<SCRIPT
# /etc/profile resets PATH. This brings back the one that the shell started with, if that has the image's Python.
opbake_path=\$(tr '\0' '\n' </proc/\$\$/environ 2>/dev/null | sed -n 's/^PATH=//p')
case :\$opbake_path: in
    *:/opt/opbake/venv/bin:*) export PATH="\$opbake_path" ;;
    *) export PATH='$PATH' ;;
esac
unset opbake_path
export DS_ACCELERATOR="\${DS_ACCELERATOR:-$accelerator}"
SCRIPT

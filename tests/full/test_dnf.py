"""The dnf side of system.sh, on the real dnf and rpm. They run on Debian, with packages that are made here."""

from pathlib import Path

import pytest

from opbake import guest
from opbake.host.engines import Sandbox
from tests.support.images import ONLINE, build_image, debian

SPEC = "Name: NAME\nVersion: 1\nRelease: 1\nSummary: A test\nLicense: MIT\nProvides: NAME-alias\n%description\n%files\n"
CONTAINERFILE = """
FROM {base}
{online} apt-get update && apt-get install -y --no-install-recommends dnf rpm createrepo-c && rm /usr/bin/apt-get
COPY spec system.sh /
RUN for name in libaio numactl; do sed "s/NAME/$name/" /spec > /$name.spec && \\
    rpmbuild -bb --define '_rpmdir /repository' /$name.spec; done && createrepo_c /repository && \\
    mkdir -p /etc/yum.repos.d /etc/dnf/vars && echo 9 > /etc/dnf/vars/releasever && \\
    printf '[own]\\nname=own\\nbaseurl=file:///repository\\ngpgcheck=0\\n' > /etc/yum.repos.d/own.repo
"""


@pytest.fixture(scope="module")
def run(builder):
    files = {"spec": SPEC, "system.sh": (Path(guest.__file__).parent / "steps/system.sh").read_text()}
    image = build_image(builder, CONTAINERFILE.format(base=debian(builder, "bookworm"), online=ONLINE), files)

    def system(*commands):
        # With this variable, as behind a company's proxy, dnf gets the option for its CA.
        script = "export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt; " + "; ".join(commands)
        finished = builder.run(image.id, ["sh", "-ec", script], Sandbox.AS_ROOT, timeout=300)
        return finished.status, finished.stdout.decode() + finished.stderr

    return system


def test_packages_are_installed_by_name_or_by_what_they_provide(run):
    status, printed = run(
        "sh /system.sh install apt:libaio1 dnf:libaio numactl-alias", "sh /system.sh upgrade", "rpm -q libaio numactl"
    )
    assert (status, "libaio-1-1.x86_64\nnumactl-1-1.x86_64" in printed) == (0, True), printed


@pytest.mark.parametrize(("name", "advice"), [("libaio-devel", "Set build_base:"), ("numactI", "no package numactI")])
def test_a_package_that_the_repositories_lack_is_named(run, name, advice):
    status, printed = run(f"sh /system.sh install libaio {name}")
    assert (status, advice in printed) == (1, True), printed

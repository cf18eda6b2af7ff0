"""`build --refresh` on a base whose package database holds an outdated sed."""

from tests.support.builds import CPU
from tests.support.cli import opbake, write_matrix
from tests.support.images import build_image, debian


def test_a_refresh_takes_updates_in_and_a_later_build_keeps_them(builder, tmp_path):
    base, outdated = "localhost/opbake-test-base:outdated", "0.1"
    downgrade = f"sed -i '/^Package: sed$/,/^$/ s/^Version: .*/Version: {outdated}/' /var/lib/dpkg/status"
    build_image(builder, f"FROM {debian(builder, 'bookworm')}\nRUN {downgrade}", tag=base)
    builder.tag(base, "localhost/opbake:full-refresh")

    def sed_after(*options, **keys):
        write_matrix(tmp_path, **{"full-refresh": CPU | {"base": base} | keys})
        ran = opbake("build", "--engine", builder.name, "--json", *options, cwd=tmp_path)
        assert ran.status == 0, ran.stderr
        return next(
            each["version"] for each in ran.json["targets"][0]["contents"]["os_packages"] if each["name"] == "sed"
        )

    assert sed_after() == outdated
    assert sed_after("--refresh") == sed_after(env={"A": "b"}) != outdated

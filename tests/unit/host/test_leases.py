import os
import subprocess

from opbake.host import leases

DAY = 24 * 3600


def test_only_what_has_lost_its_owner_is_abandoned():
    with subprocess.Popen(["true"]) as ended:
        pass
    living = leases.new_name(60)
    dead = living.replace(f"-{os.getpid()}-", f"-{ended.pid}-")
    assert (leases.is_abandoned(living), leases.is_abandoned(dead)) == (False, True)
    assert not any(map(leases.is_abandoned, ("opbake-registry", f"my-{dead}", f"{dead}-copy")))


def test_another_machines_container_is_left_until_long_after_its_time():
    def elsewhere(seconds):
        return f"opbake-00000000-4194303-{leases.new_name(seconds).split('-', 3)[3]}"

    assert [leases.is_abandoned(elsewhere(seconds)) for seconds in (60, -3600, -2 * DAY)] == [False, False, True]

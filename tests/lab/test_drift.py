"""`rackwright drift`, what a run removes, two runs on one node, and the subnet managers' turns."""

import getpass
import os
import random
import re
import signal
from shlex import quote

import pytest

from tests.lab.clients import until

HOSTS = ("gpu-01", "gpu-02", "gpu-03")
# By fault: the role, the resource and what correcting it disturbs.
DRIFTS = {
    "edit-nccl-conf": ("nccl", "file /etc/nccl.conf", "nothing"),
    "move-irq": ("affinity", "rail 0 interrupts", "nothing"),
    "stop-persistenced": ("driver", "persistence mode", "nothing"),
    "unload-peermem": ("gpudirect", "module nvidia_peermem", "nothing"),
    "unload-uvm": ("driver", "module nvidia_uvm", "nothing"),
    "powersave-governor": ("affinity", "CPU governor", "nothing"),
    "numa-balancing-on": ("affinity", "sysctl kernel.numa_balancing", "nothing"),
    "ecn-off": ("fabric", "rail 0 ECN and class", "nothing"),
    "rail-address-gone": ("fabric", "rail 0 address", "nothing"),
    "restart-fabric-manager": ("fabric-manager", "service nvidia-fabricmanager", "gpus"),
    "clear-pfc": ("fabric", "rail 0 PFC", "links"),
    "rail-mtu": ("fabric", "rail 0 MTU", "links"),
    "acs-on": ("gpudirect", "ACS", "links"),
    "reboot-required": ("base", "pending reboot", "reboot"),
}
SOURCES = "/etc/chrony/sources.d/rackwright.sources"
GRUB = "/etc/default/grub.d/90-rackwright.cfg"


def listed(changes):
    return sorted((one["host"][:6], one["role"], one["resource"], one["disturbs"]) for one in changes)


@pytest.mark.large
@pytest.mark.parametrize("seed", os.environ.get("RACKWRIGHT_SEEDS", "1").split())
def test_any_mix_of_drifts_is_reported_exactly_and_repaired_in_one_run(roce_lab, seed):
    chance = random.Random(int(seed))
    # Each drift is on some node, and a few are on several.
    mixes = {host: set(chance.sample(sorted(DRIFTS)[:-4], 2)) for host in HOSTS}
    for name in DRIFTS:
        mixes[chance.choice(HOSTS)].add(name)
    inject = "/opt/hardware/run fault {}".format
    roce_lab.each(lambda host: roce_lab.ssh(host, "\n".join(map(inject, sorted(mixes[host])))), HOSTS)
    before = [roce_lab.snapshot(host) for host in HOSTS]

    status, changes = roce_lab.drift()
    untouched = [roce_lab.snapshot(host) for host in HOSTS] == before
    roce_lab.deploy("-y")
    assert (status, listed(changes)) == (1, sorted((host, *DRIFTS[name]) for host in HOSTS for name in mixes[host]))
    assert untouched
    assert roce_lab.drift() == (0, [])


def test_drift_is_folded_over_hosts_with_diffs_and_written_for_prometheus(roce_lab, tmp_path):
    limits = "/etc/security/limits.d/90-rackwright.conf"
    roce_lab.each(lambda host: roce_lab.ssh(host, f"printf '# [red]mine\\033[2J\\n' >>{limits}"), HOSTS)
    roce_lab.ssh("gpu-01", "echo PASSWORD=hunter2 >>/etc/nccl.conf; chmod 600 /etc/nccl.conf")
    roce_lab.lab("fault", "gpu-02", "dpkg-interrupted")
    done = roce_lab.cli("drift", roce_lab.spec, "--prometheus", tmp_path / "drift.prom")
    roce_lab.deploy("-y")

    assert done.returncode == 1
    assert "gpu-[01-03].example: other content -> as declared" in done.stdout
    assert done.stdout.count("-# [red]mine?[2J") == 1
    assert "hunter2" not in done.output and "the file is private" in done.stdout
    assert "interrupted at pciutils" in done.stdout
    metrics = (tmp_path / "drift.prom").read_text()
    assert 'rackwright_drift_changes{cluster="three",host="gpu-01.example",disturbs="nothing"} 2\n' in metrics
    assert 'rackwright_drift_changes{cluster="three",host="gpu-01.example",disturbs="reboot"} 0\n' in metrics
    assert roce_lab.drift() == (0, [])


def test_a_unit_is_written_and_enabled_with_one_reload_and_stays_owed_if_that_fails(roce_lab):
    unit = "/etc/systemd/system/rackwright-nccl.service"
    reloads = "journalctl --sync; journalctl _PID=1 -o cat | grep -c '^Reloading\\.'"
    refusing = '#!/bin/sh\n[ "$1" != enable ] || { echo no enabling; exit 1; }\nexec /bin/systemctl "$@"'
    roce_lab.ssh("gpu-01", f"rm {unit} /etc/systemd/system/*.wants/rackwright-nccl.service; systemctl daemon-reload")
    roce_lab.ssh("gpu-01", f"echo {quote(refusing)} >/usr/local/bin/systemctl; chmod 755 /usr/local/bin/systemctl")
    try:
        failed = roce_lab.deploy("-y", "--limit", "gpu-01.example", deploy="deploys/nccl.py", status=1)
    finally:
        roce_lab.ssh("gpu-01", "rm /usr/local/bin/systemctl")
    owed = {one["resource"]: one["found"] for one in roce_lab.drift()[1]}
    before = int(roce_lab.ssh("gpu-01", reloads))
    roce_lab.deploy("-y", "--limit", "gpu-01.example", deploy="deploys/nccl.py")

    assert "no enabling" in failed.output and owed[f"file {unit}"] == "written, but not in effect"
    assert int(roce_lab.ssh("gpu-01", reloads)) == before + 1
    state = roce_lab.ssh("gpu-01", "systemctl show -p UnitFileState,NeedDaemonReload rackwright-nccl")
    assert set(state.split()) == {"UnitFileState=enabled", "NeedDaemonReload=no"}


def test_a_host_that_cannot_be_read_is_not_free_of_drift(roce_lab):
    with roce_lab.spec_edited(lambda spec: spec["overrides"]["gpu-03.example"]["ssh"].update(user="nobody")):
        assert roce_lab.drift() == (3, [])


@pytest.mark.large
def test_what_the_spec_drops_is_removed_and_the_original_comes_back(roce_lab):
    def without(spec):
        spec["overrides"]["gpu-01.example"]["tuning"] = {"iommu": "keep"}
        del spec["time"]

    one = ("--limit", "gpu-01.example")
    # As if the node had had this file before its first run. The other was Rackwright's, and is edited by hand.
    roce_lab.ssh("gpu-01", f"echo 'server 192.0.2.1 iburst # ours' >{SOURCES}; rm /var/lib/rackwright/written{SOURCES}")
    roce_lab.ssh("gpu-01", f"echo 'GRUB_TIMEOUT=9' >{GRUB}")
    roce_lab.deploy("-y", *one)
    with roce_lab.spec_edited(without):
        found = roce_lab.drift(*one)[1]
        roce_lab.deploy("-y", *one)
        after = roce_lab.ssh("gpu-01", f"cat {SOURCES}; ls /etc/default/grub.d; grep -c iommu /boot/grub/grub.cfg || :")
        assert roce_lab.drift(*one) == (0, [])
    roce_lab.deploy("-y", *one)
    assert [(change["resource"], change["wanted"]) for change in found] == [
        (f"file {SOURCES}", "removed"),
        (f"file {GRUB}", "removed"),
    ]
    assert after.splitlines() == ["server 192.0.2.1 iburst # ours", "0"]


@pytest.mark.large
def test_a_held_package_lock_is_waited_for_and_a_run_keeps_others_out_until_it_dies(roce_lab):
    one = ("--limit", "gpu-03.example")
    hold = "import fcntl, time; lock = open('/var/lib/dpkg/lock-frontend', 'w')"
    hold += "; fcntl.lockf(lock, fcntl.LOCK_EX); time.sleep(900)"
    roce_lab.ssh("gpu-03", f'dpkg -r ipmitool; systemd-run -q --collect --unit=holder python3 -c "{hold}"')
    try:
        with roce_lab.deploying(*one) as first:
            next(line for line in first.stdout if "working on base: package ipmitool" in line)
            until(lambda: roce_lab.ssh("gpu-03", "pgrep -x apt-get || true"))
            refused = roce_lab.deploy("-y", *one, status=1).output
            first.send_signal(signal.SIGKILL)
        with roce_lab.deploying(*one) as second:
            next(line for line in second.stdout if "waiting for the work that an interrupted run left going" in line)
            roce_lab.ssh("gpu-03", "systemctl stop holder")
            rest = second.stdout.read()
            assert second.wait() == 0, rest
    finally:
        roce_lab.ssh("gpu-03", "systemctl stop holder", check=False)
    assert f"another run is working on this node: {getpass.getuser()}@" in refused
    # The dead run's transaction went through, so the second found nothing to do.
    assert "working on" not in rest
    begun, ended = roce_lab.history("gpu-03")[-2:]
    assert (begun["resource"], begun["found"], ended["event"]) == ("package ipmitool", "absent", "done")
    assert begun["who"].startswith(getpass.getuser()) and begun["run"] in refused and begun["time"] <= ended["time"]


@pytest.mark.large
def test_the_master_and_the_standby_are_never_down_together(infiniband_lab):
    lab = infiniband_lab
    for host in ("gpu-01", "gpu-02"):
        lab.lab("fault", host, "reboot-required")
    lab.lab("fault", "gpu-02", "stop-opensm")
    with lab.spec_edited(lambda spec: spec["maintenance"].update(max_unavailable=3, allow_downtime=True)):
        alone = lab.deploy("-y", "--limit", "gpu-01.example", status=1)
        # The third node is the canary, so the other two could go together.
        lab.lab("fault", "gpu-03", "reboot-required")
        run = lab.deploy("-y")
    assert "the other subnet manager, on gpu-02.example, is down" in alone.output
    assert re.findall(r"\] +(rebooting|back after)", run.output) == ["rebooting", "back after"] * 3

"""The node with the master subnet manager, a front and a rank 0 dies. The tests run in order, on one lab."""

import re
import shlex
import subprocess

import pytest
import yaml

from tests.lab.clients import Client, status, steady_requests, until

pytestmark = pytest.mark.large
SPEC = """
version: 1
name: mortal
nodes: [{hosts: "gpu-[1-4].example", hardware: pcie-l40s-4x, nics: {model: connectx-6, count: 1}}]
fabric: {kind: infiniband, subnet_manager: nodes}
ofed: {kind: inbox}
maintenance: {reboot: when-idle}
endpoint: {address: 10.0.0.9}
serving: [{name: big, model: Qwen/Qwen3-32B, nodes_per_replica: 2, tp: 4, pp: 2}]
"""
REASON = "it's $(dead) [red]"
IDENTITY = "cat /sys/class/infiniband/*/node_guid; nvidia-smi -q | awk '/Serial Number/ { print $NF }'"
MASTER = "sminfo -C $(ibstat -l | while read -r d; do ibstat $d | grep -q InfiniBand && echo $d; done | head -1)"


@pytest.fixture(scope="module")
def lab(start_lab):
    lab = start_lab(SPEC, flags=["--disk-mb=1500"])
    lab.deploy("-y")
    lab.first = {"identity": lab.ssh("gpu-1", IDENTITY).split(), "the rest": the_rest(lab)}
    return lab


def the_rest(lab):
    """What must never restart or move."""
    runtime = "pgrep -P $(systemctl show -P MainPID rackwright-replica-big); cat /proc/sys/kernel/random/boot_id"
    lock = yaml.safe_load(lab.lock.read_text())
    opensm = lab.ssh("gpu-2", "systemctl show -P InvocationID rackwright-opensm; pgrep -of 'sim opensm'")
    return [lab.ssh(host, runtime) for host in ("gpu-3", "gpu-4")], opensm, lock["addresses"], lock["seats"]


def replicas(lab):
    return [(replica["state"], replica["routed"]) for replica in status(lab)["replicas"]]


def master(lab):
    guid = int(re.search(r"sm guid (\w+)", lab.ssh("gpu-4", MASTER))[1], 16)
    # The simulator numbers its adapters by the node's place.
    return f"gpu-{guid >> 16 & 0xFF}"


def holds_the_address(lab, host):
    return "192.0.2.254/" in lab.ssh(host, "ip -br address")


def served(outcomes):
    return len(outcomes) > 2 and [outcome.error for outcome in outcomes if outcome.error] == []


def set_reason(lab, reason):
    def change(spec):
        spec["overrides"]["gpu-1.example"].pop("out_of_service", None)
        spec["overrides"]["gpu-1.example"].update({"out_of_service": reason} if reason else {})

    lab.edit_spec(change)


def test_a_full_disk_is_really_full_and_can_be_mended(lab):
    lab.lab("fault", "gpu-1", "fill-disk")
    assert "No space left on device" in lab.ssh("gpu-1", "dd if=/dev/zero of=/etc/x bs=1M count=9", check=False).output
    lab.lab("fault", "gpu-1", "mend")
    lab.ssh("gpu-1", "dd if=/dev/zero of=/etc/x bs=1M count=9 && rm /etc/x")
    lab.ssh("gpu-1", """sed -i.kept 's/"disk_mb": 1500/"disk_mb": null/' /etc/hardware/profile.json""")
    refused = lab.cli("lab", "fault", "gpu-1", "fill-disk")
    lab.ssh("gpu-1", "mv /etc/hardware/profile.json.kept /etc/hardware/profile.json")
    assert (refused.returncode, "--disk-mb" in refused.output) == (1, True)


def test_it_dies_and_is_taken_out_while_the_rest_serve(lab):
    assert (master(lab), status(lab)["replicas"][0]["hosts"]) == ("gpu-1", ["gpu-1.example", "gpu-2.example"])
    client = Client(lab)
    lab.lab("fault", "gpu-1", "power-cut")
    # What is sent to it until its silence has been noticed is lost with it.
    until(lambda: holds_the_address(lab, "gpu-2") and replicas(lab) == [("unknown", False), ("serving", True)], 60)
    with steady_requests(client, "big", 1) as outcomes:
        set_reason(lab, REASON)
        run = lab.deploy("-y")
        assert (run.lines("gpu-1"), f"gpu-1.example: out of service ({REASON})" in run.output) == ([], True)
        # Its other rank restarts once, when it gives rank 0 up.
        until(lambda: '"state": "waiting"' in lab.ssh("gpu-2", "cat /run/rackwright-replica-big/state.json"))
        assert lab.ssh("gpu-2", "systemctl is-active rackwright-replica-big") == "active"
        assert (master(lab), lab.findings()) == ("gpu-3", {})
        shown = lab.cli("status", lab.spec)
        assert (shown.returncode, REASON in shown.stdout) == (0, True), shown.output
    assert served(outcomes), outcomes
    assert the_rest(lab) == lab.first["the rest"]


def test_back_by_itself_it_gets_nothing_until_it_passes_its_checks(lab):
    with steady_requests(Client(lab), "big", 1) as outcomes:
        lab.lab("reboot", "gpu-1")
        until(lambda: '"ready": true' in lab.ssh("gpu-1", "cat /run/rackwright-replica-big/state.json; true"))
        assert lab.ssh("gpu-1", "systemctl is-active rackwright-address") == "active"
        assert (master(lab), holds_the_address(lab, "gpu-1")) == ("gpu-3", False)
        assert replicas(lab) == [("out of service", False), ("serving", True)]
        lab.lab("fault", "gpu-1", "double-bit-error")
        set_reason(lab, None)
        assert "stays out of service, because it did not pass" in lab.deploy("-y", status=1).output
        assert replicas(lab) == [("serving", False), ("serving", True)]
        assert '"routed"' in (state := lab.ssh("gpu-2", "cat /run/rackwright-router-big/state.json"))
        assert "gpu-1" not in state
    assert served(outcomes), outcomes


def test_a_blank_one_takes_its_place_while_the_rest_serve(lab):
    with steady_requests(Client(lab), "big", 1) as outcomes:
        lab.lab("replace", "gpu-1", "--unknown-key")
        refused = lab.deploy("-y", "--limit", "gpu-1.example", status=1)
        subprocess.run(shlex.split(re.search(r"`(ssh-keygen .*?)`", refused.output)[1]), check=True)
        assert "back in service" in lab.deploy("-y").lines("gpu-1")
        assert replicas(lab) == [("serving", True)] * 2
    assert served(outcomes), outcomes
    assert set(lab.ssh("gpu-1", IDENTITY).split()).isdisjoint(lab.first["identity"])
    assert the_rest(lab) == lab.first["the rest"]
    again = lab.deploy("--dry")
    assert "will change" not in again.output, again.output

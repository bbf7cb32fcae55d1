"""Debian's real Slurm on two nodes and a controller. The tests run in order, on one lab."""

import secrets
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.support import command_lines

pytestmark = pytest.mark.large
NODES = ("gpu-1", "gpu-2")
SPEC = """
version: 1
name: batch
nodes:
  - {hosts: "gpu-[1-2].example", hardware: pcie-l40s-4x}
  - {hosts: head.example, hardware: cpu-only}
fabric: {kind: ethernet}
maintenance: {reboot: when-idle}
slurm:
"""
FABRIC_SPEC = """
version: 1
name: rails
nodes: [{hosts: "gpu-[1-2].example", hardware: hgx-a100-80g, nics: {count: 2}}]
fabric: {%s}
ofed: {kind: inbox}
maintenance: {reboot: when-idle}
slurm:
"""


@pytest.fixture(scope="module")
def lab(start_lab):
    lab = start_lab(SPEC)
    lab.first_run = lab.deploy("-y")
    return lab


def state(lab, node, asking="head"):
    return lab.ssh(asking, f"sinfo -h -n {node} -o '%T %E'").replace("*", "")


def eventually(holds, seconds=90):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def key(lab, host):
    return lab.ssh(host, "base64 -w0 /etc/munge/munge.key")


@contextmanager
def job(lab, nodes, holding="true"):
    """It runs until the block ends, and must then end well."""
    task = (
        f"{holding}; touch /var/tmp/began; until rm /var/tmp/enough 2>/dev/null; do sleep 0.2; done; rm /var/tmp/began"
    )
    script = f"#!/bin/sh\nsrun sh -c '{task}'"
    where = f"-N{len(nodes)} -w {','.join(nodes)} -o /dev/null --no-requeue"
    number = lab.ssh("head", f"sbatch --parsable -D / {where} <<'END'\n{script}\nEND")
    for node in nodes:
        lab.ssh(node, "timeout 60 sh -c 'until [ -e /var/tmp/began ]; do sleep 0.2; done'")
    try:
        yield number
    finally:
        for node in nodes:
            lab.ssh(node, "touch /var/tmp/enough")
    eventually(lambda: not lab.ssh("head", "squeue -h"))
    assert "JobState=COMPLETED" in lab.ssh("head", f"scontrol show job {number}")


def until_line(running, text):
    seen = []
    for line in running.stdout:
        seen.append(line)
        if text in line:
            return
    pytest.fail("".join(seen))


def slurm_findings(lab, *flags):
    return {where: verdict for where, verdict in lab.findings(*flags).items() if "slurm" in where[1]}


def test_a_job_runs_on_both_nodes_with_the_gpus_and_the_locked_memory_of_slurmd(lab):
    # The shell that submits it may lock next to nothing.
    task = "echo $(hostname) $CUDA_VISIBLE_DEVICES $(ulimit -l)"
    lines = lab.ssh("head", f"ulimit -l 64; srun -N2 --gpus-per-node=4 sh -c '{task}' | sort").splitlines()
    assert [line.split()[:2] for line in lines] == [[node, "0,1,2,3"] for node in NODES]
    assert "64" not in [line.split()[2] for line in lines]


def test_slurmd_agrees_on_the_cpus_and_has_the_gpus_by_their_minor_numbers(lab):
    found = set(lab.ssh("gpu-1", "slurmd -C").replace("SocketsPerBoard", "Sockets").split())
    (written,) = [
        set(line.split()) for line in lab.ssh("head", "grep ^NodeName=gpu-1 /etc/slurm/slurm.conf").split("\n")
    ]
    shape = {word for word in written if word.startswith(("CPUs", "Sockets", "Cores", "Threads"))}
    assert len(shape) == 4 and shape <= found
    files = [word for word in lab.ssh("gpu-1", "slurmd -G 2>&1").split() if word.startswith("File=")]
    assert files == [f"File=/dev/nvidia{minor}" for minor in (2, 3, 0, 1)]


def test_a_rolling_change_waits_for_a_job_that_has_no_gpu_open(lab):
    for node in NODES:
        # Nodes share the host's kernel, so slurmd has to be told that it has booted.
        lab.ssh(node, "echo SLURMD_OPTIONS=-b >/etc/default/slurmd")
        lab.lab("fault", node, "reboot-required")
    boots = [lab.boots(node) for node in NODES]
    with ExitStack() as runs:
        with job(lab, NODES) as number:
            lab.ssh("head", "scontrol update nodename=gpu-2 state=drain reason='bad fan, ticket 7'")
            running = runs.enter_context(lab.deploying())
            until_line(running, f"waiting for Slurm's job {number}")
            time.sleep(3)
            assert state(lab, "gpu-1") == "draining Rackwright: maintenance"
            assert [lab.boots(node) for node in NODES] == boots
        output = running.stdout.read()
        assert running.wait() == 0, output
    assert [lab.boots(node) for node in NODES] == [count + 1 for count in boots]
    assert [state(lab, node) for node in NODES] == ["idle none", "drained bad fan, ticket 7"]
    assert "warn  slurm-drain" in output
    lab.ssh("head", "scontrol update nodename=gpu-2 state=resume")
    lab.each(lambda node: lab.ssh(node, ": >/etc/default/slurmd"), NODES)


def test_all_hosts_have_one_key_that_is_never_shown_and_nothing_has_drifted(lab):
    (shared,) = {key(lab, host) for host in (*NODES, "head")}
    texts = [lab.first_run.output, lab.lock.read_text(), *command_lines()]
    assert len(shared) > 40 and not any(shared[:40] in text for text in texts)
    assert lab.drift() == (0, [])


def test_a_second_run_changes_nothing_and_all_passes_after_a_reboot(lab):
    before = lab.ssh("head", "systemctl show -p InvocationID slurmctld munge"), lab.snapshot("gpu-1")
    run = lab.deploy("-y")
    assert not any(map(run.changed, (*NODES, "head")))
    assert (lab.ssh("head", "systemctl show -p InvocationID slurmctld munge"), lab.snapshot("gpu-1")) == before
    lab.ssh("gpu-1", "echo SLURMD_OPTIONS=-b >/etc/default/slurmd")
    lab.each(lambda host: lab.lab("reboot", host), ("gpu-1", "head"))
    lab.ssh("gpu-1", ": >/etc/default/slurmd")
    assert lab.ssh("head", "srun -N2 hostname | sort").split() == list(NODES)
    assert lab.findings() == {}


def test_each_check_fails_when_its_effect_is_gone_and_a_run_on_one_node_mends_the_key(lab):
    lab.ssh("gpu-2", "sed -i 's/nvidia2/nvidiaX/; s/nvidia0/nvidia2/; s/nvidiaX/nvidia0/' /etc/slurm/gres.conf")
    lab.ssh("gpu-2", "systemctl disable slurmd")
    lab.ssh("head", "echo NodeName=ghost NodeAddr=127.0.0.2 State=DOWN >>/etc/slurm/slurm.conf")
    lab.ssh("head", "echo SwitchName=other Nodes=gpu-1,gpu-2 >/etc/slurm/topology.conf; systemctl restart slurmctld")
    eventually(lambda: lab.ssh("head", "sinfo -h -n gpu-1 -o %T") == "idle")
    lab.ssh("gpu-1", "head -c 64 /dev/urandom >/etc/munge/munge.key; systemctl restart munge")
    assert slurm_findings(lab) == {
        ("gpu-1", "slurm-node"): "fail",
        ("gpu-1", "slurm-drain"): "unverified",
        ("gpu-2", "slurm-gpus"): "fail",
        ("gpu-2", "slurm-daemons"): "fail",
        ("head", "slurm-controller"): "fail",
        ("head", "slurm-topology"): "fail",
    }
    lab.deploy("-y", "--limit", "gpu-1.example", deploy="deploys/schedulers.py")
    assert key(lab, "gpu-1") == key(lab, "head")
    lab.deploy("-y")


def test_an_unchanged_node_gets_time_to_register_with_a_controller_that_the_run_restarted(lab):
    lab.ssh("gpu-1", "systemctl kill -s STOP slurmd")
    try:
        lab.ssh("head", "echo '# mine' >>/etc/slurm/slurm.conf; systemctl restart slurmctld")
        with lab.deploying() as running:
            until_line(running, "[gpu-1.example] waiting for slurm-node")
            lab.ssh("gpu-1", "systemctl kill -s CONT slurmd")
            rest = running.stdout.read()
            assert running.wait() == 0, rest
    finally:
        lab.ssh("gpu-1", "systemctl kill -s CONT slurmd")


def test_a_job_on_the_gpus_holds_the_change_and_an_interrupted_turn_is_finished_later(lab):
    lab.lab("fault", "gpu-1", "reboot-required")
    boots = lab.boots("gpu-1")
    with job(lab, ["gpu-1"], holding="exec 9</dev/nvidia0") as number:
        with lab.spec_edited(lambda spec: spec["slurm"].update(drain_seconds=2)):
            run = lab.deploy("-y", "--limit", "gpu-1.example", status=1)
        assert f"it waited 2 s for Slurm's job {number}" in "".join(run.lines("gpu-1"))
        assert state(lab, "gpu-1") == "mixed none"
        with lab.deploying() as running:
            until_line(running, "waiting for Slurm's job")
    assert (state(lab, "gpu-1"), lab.boots("gpu-1")) == ("drained Rackwright: maintenance", boots)
    assert slurm_findings(lab) == {("gpu-1", "slurm-drain"): "fail"}
    lab.deploy("-y")
    assert (state(lab, "gpu-1"), lab.boots("gpu-1")) == ("idle none", boots + 1)


def test_a_node_out_of_service_is_drained_and_a_replaced_controller_gets_the_same_key(lab):
    with lab.spec_edited(lambda spec: spec["overrides"]["gpu-2.example"].update(out_of_service="new board")):
        lab.deploy("-y")
        assert state(lab, "gpu-2") == "drained Rackwright: out of service, new board"
    lab.deploy("-y")
    assert state(lab, "gpu-2") == "idle none"
    before = key(lab, "gpu-1")
    lab.lab("replace", "head")
    lab.deploy("-y")
    assert {key(lab, host) for host in (*NODES, "head")} == {before}


def test_a_node_leaves_only_after_its_job_and_can_join_again(lab):
    with lab.spec_edited(lambda spec: spec["slurm"].update(hosts="gpu-1.example")):
        with job(lab, ["gpu-2"]):
            lab.deploy("-y", status=1)
            assert state(lab, "gpu-2") == "draining Rackwright: leaving"
        lab.deploy("-y")
        assert lab.ssh("head", "sinfo -h -o %N") == "gpu-1"
        assert lab.ssh("gpu-2", "pgrep -c 'slurmd|munged'; ls /etc/slurm/slurm.conf", check=False).stdout.split() == [
            "0"
        ]
        assert key(lab, "gpu-2") != key(lab, "head")
    with job(lab, ["gpu-1"]):
        lab.deploy("-y")
    assert lab.ssh("head", "srun -N2 hostname | sort").split() == list(NODES)


def test_a_new_key_and_a_new_controller_come_only_to_all_hosts_at_once(lab):
    lab.env["MUNGE_KEY"] = secret = secrets.token_hex(32)
    with lab.spec_edited(lambda spec: spec["slurm"].update(munge_key={"env": "MUNGE_KEY"})):
        assert "munge's key is to change" in lab.deploy("-y", "--limit", "gpu-1.example", status=1).output
        lab.edit_spec(lambda spec: spec["slurm"].update(controller="gpu-1.example"))
        assert secret not in lab.deploy("-y").output
        assert lab.ssh("gpu-2", "cat /etc/munge/munge.key; echo; srun -N2 hostname | sort").split() == [secret, *NODES]
        assert lab.ssh("head", "pgrep slurmctld", check=False).returncode == 1
    with lab.spec_edited(lambda spec: spec["slurm"].update(controller="head.example")):
        lab.deploy("-y")
    assert lab.ssh("head", "cat /etc/munge/munge.key") == secret


def test_with_the_controller_away_no_node_is_disturbed(lab):
    lab.lab("fault", "gpu-2", "reboot-required")
    boots = lab.boots("gpu-2")
    lab.ssh("head", "systemctl stop slurmctld")
    run = lab.deploy("-y", "--limit", "gpu-2.example", status=1)
    assert "Slurm can't be told to drain it" in "".join(run.lines("gpu-2")) and lab.boots("gpu-2") == boots
    lab.deploy("-y")
    assert lab.boots("gpu-2") == boots + 1


def test_neither_a_new_controller_nor_dropping_slurm_ends_a_job(lab):
    with job(lab, ["gpu-1"]):
        with lab.spec_edited(lambda spec: spec["slurm"].update(controller="gpu-2.example")):
            assert "which would lose its 1 job(s)" in lab.deploy("-y", status=1).output
        with lab.spec_edited(lambda spec: spec["slurm"].update(partition="batch")):
            assert "`slurm.partition` is to change, which would lose" in lab.deploy("-y", status=1).output
        lab.edit_spec(lambda spec: spec.pop("slurm"))
        assert "to end" in "".join(lab.deploy("-y", status=1).lines("head"))
    lab.deploy("-y")
    assert lab.ssh("head", "pgrep slurmctld", check=False).returncode == 1
    assert "slurm" not in yaml.safe_load(lab.lock.read_text())
    assert lab.drift() == (0, [])


@pytest.mark.parametrize("fabric", ["kind: infiniband", "kind: roce, subnet: 198.19.0.0/16"], ids=["ib", "roce"])
def test_the_cabling_and_the_nvlinks_reach_slurm_and_a_controller_with_gpus_goes_last(start_lab, fabric):
    lab = start_lab(FABRIC_SPEC % fabric)
    lab.deploy("-y")
    assert lab.ssh("gpu-2", "scontrol show topology") == "SwitchName=leaf-01 Level=0 LinkSpeed=1 Nodes=gpu-1,gpu-2"
    assert "Links=12,-1,12,12,12,12,12,12" in lab.ssh("gpu-2", "slurmd -G 2>&1")
    lab.each(lambda node: lab.lab("fault", node, "reboot-required"), NODES)
    run = lab.deploy("-y")
    assert run.output.index("resuming gpu-2") < run.output.index("draining gpu-1")
    assert not any(change.startswith("slurm") for node in NODES for change in run.changed(node))
    assert [state(lab, node, asking="gpu-2") for node in NODES] == ["idle none"] * 2
    lab.lab("down")

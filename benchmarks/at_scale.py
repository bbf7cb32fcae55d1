"""`drift` and `verify` on 1,024 GPUs, and on ten times as many replayed."""

import json
import sys

from benchmarks.fleet import Fleet, deployed
from benchmarks.measure import BIN, Series, Target, heading, linear, repeat, run

SPEC = """
version: 1
name: bench
nodes: [{hosts: "gpu-[0001-0128].example", hardware: hgx-h100}]
ssh: {user: admin}
fabric: {kind: infiniband, switch: qm9700}
maintenance: {reboot: when-idle}
"""
FEW, MANY, REPLAYED = 13, 128, 1280


def measure(runs: int, keep: bool) -> list[Target]:
    heading(f"{MANY} H100 nodes on InfiniBand")
    with deployed("bench-128", SPEC, keep) as fleet:
        fleet.direct.series("drift", 1)
        with fleet.tools_remembered():
            heading("Without the simulated tools' own time")
            recording = fleet.folder / "recording"
            run(sys.executable, "-m", "benchmarks.replay", "record", fleet.direct.spec, recording)
            targets = _in_the_lab(fleet, runs)
        heading("Replayed, with no SSH")
        for command in ("drift", "verify"):
            replay = [sys.executable, "-m", "benchmarks.replay", command, fleet.direct.spec, recording]
            few, many = (repeat(f"{command}, {count:,} nodes", runs, *replay, count) for count in (MANY, REPLAYED))
            targets += linear(f"replayed nodes, {command}", few, many, (MANY, REPLAYED))
        return targets


def _in_the_lab(fleet: Fleet, runs: int) -> list[Target]:
    targets, drifts = [], []
    with fleet.distant(50) as distant:
        for way in (fleet.direct, distant):
            floor, drift = way.series("floor", runs), way.series("drift", runs)
            name = f"drift on {MANY} nodes, {way.name}, against the floor"
            targets.append(Target(name, drift.seconds / floor.seconds, "x", 3))
            drifts.append(drift)
    targets.append(Target(f"drift on {MANY} nodes, the controller's memory", drifts[0].megabytes, " MB", 500))
    # OpenSSH's own choice costs several times the CPU, and paramiko doesn't have it.
    cheap = [fleet.direct.floor("-o KexAlgorithms=curve25519-sha256") for _ in range(runs)]
    Series("floor, direct, with Rackwright's key exchange", cheap).show()
    targets.append(_through_a_jump_host(fleet, runs))
    few = fleet.first(FEW)
    targets += linear("lab nodes, drift", few.series("drift", runs), drifts[0], (FEW, MANY))
    verified = (way.series("verify", runs) for way in (few, fleet.direct))
    return [*targets, *linear("lab nodes, verify", *verified, nodes=(FEW, MANY))]


def _through_a_jump_host(fleet: Fleet, runs: int) -> Target:
    way = fleet.through_jump_host()
    Series(f"nothing to change, {MANY} nodes, {way.name}", [way.deploy()]).show()
    command = [BIN / "rackwright", "drift", "--json", way.spec]
    series = repeat(f"drift, {MANY} nodes, through a jump host", runs, *command, ok=(0, 3))
    unread = max(len(json.loads(one.output[one.output.index("{") :])["unread"]) for one in series.runs)
    return Target(
        "nodes read through a jump host with sshd's default limits", MANY - unread, "", MANY, is_ceiling=False
    )

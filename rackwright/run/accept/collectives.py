"""All-reduce inside each node, in pairs and across all nodes, and whose fault a slow one is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_high

from rackwright.checks.acceptance import Speed
from rackwright.checks.check import Finding, Verdict
from rackwright.checks.floors import SHARE, Floor
from rackwright.hardware.search import Pairing, halve, pair_off
from rackwright.report.text import name_hosts
from rackwright.run.accept.all_reduce import AllReduce, Group
from rackwright.run.accept.bench import Bench


def test_collectives(bench: Bench, all_reduce: AllReduce) -> None:
    speeds: dict[Group, Speed] = {}

    def measure(groups: list[Group], again: bool = True) -> list[bool]:
        new = [group for group in groups if again or group not in speeds]
        if new:
            bench.say(f"All-reduce: {len(new)} x {max(map(len, new))} nodes")
            speeds.update(zip(new, bench.side_by_side(all_reduce.run, new), strict=True))
        return [speeds[group].enough for group in groups]

    measure([(host,) for host in bench.hosts])
    all_reduce.inside = {
        h: value for h in bench.hosts if bench.cluster.nodes[h].server.gpus > 1 and (value := speeds[h,].value)
    }
    for host in bench.hosts:
        _conclude_inside(bench, host, speeds[host,], all_reduce.inside)
    if len(bench.hosts) < 2:
        for host in bench.hosts:
            bench.conclude(host, "nccl-pairs", bench.alone_because())
            bench.conclude(host, "nccl-cluster", bench.alone_because())
        return
    nodes = bench.cluster.nodes
    found = pair_off(bench.hosts, measure, lambda one, other: 1 + (nodes[one].hardware == nodes[other].hardware))
    for host in bench.hosts:
        _conclude_pairs(bench, host, found, speeds)
    _across_all(bench, found.slow, speeds, lambda groups: measure(groups, again=False))


def judged(bench: Bench, speed: Speed, evidence: str) -> Finding:
    if speed.enough:
        return Verdict.PASS, evidence
    # How much of a port TCP fills depends on the CPUs, so there a low figure need not be a fault.
    over_tcp = bench.cluster.spec.fabric.kind == "ethernet" and speed.value is not None
    return Verdict.WARN if over_tcp else Verdict.FAIL, evidence


def _conclude_inside(bench: Bench, host: str, speed: Speed, inside: dict[str, float]) -> None:
    nodes = bench.cluster.nodes
    if speed.value is not None and host not in inside:
        bench.conclude(host, "nccl-local", (Verdict.NOT_APPLICABLE, "the node has one GPU"))
        return
    alike = [value for other, value in inside.items() if nodes[other].hardware == nodes[host].hardware]
    if speed.floor is None and len(alike) > 1:
        speed = replace(speed, floor=Floor(SHARE * median_high(alike), f"80% of the median of {len(alike)} such nodes"))
    bench.record(host, "nccl-local", "1 node", speed)
    if speed.floor is None and speed.enough:
        finding = Verdict.NOT_APPLICABLE, f"{speed}. The catalog has no floor for this server, and no other is like it"
    else:
        finding = Verdict.PASS if speed.enough else Verdict.FAIL, str(speed)
    bench.conclude(host, "nccl-local", finding)


def _conclude_pairs(bench: Bench, host: str, found: Pairing[str], speeds: dict[Group, Speed]) -> None:
    tried = found.tried[host]
    if not tried:
        bench.conclude(host, "nccl-pairs", (Verdict.UNVERIFIED, "no partner was left for it"))
        return
    pair = (
        max(tried, key=lambda pair: (speeds[pair].enough, speeds[pair].value or 0))
        if host in found.proven
        else tried[-1]
    )
    bench.record(host, "nccl-pairs", "2 nodes", speeds[pair])

    def said(pair: Group) -> str:
        return f"{speeds[pair]}, with {next(other for other in pair if other != host)}"

    finding = judged(bench, speeds[pair], said(pair))
    if host in found.slow:
        finding = finding[0], f"{said(pair)}, which is fast with others"
    elif host not in found.proven:
        finding = finding[0], f"{said(pair)}. No sound partner tells which node is slow"
    elif unlucky := [pair for pair in tried if not speeds[pair].enough and found.proven.issuperset(pair)]:
        finding = Verdict.WARN, f"{said(unlucky[0])} alone, so the way between them is slow"
    bench.conclude(host, "nccl-pairs", finding)


def _across_all(
    bench: Bench, slow: set[str], speeds: dict[Group, Speed], measure: Callable[[list[Group]], Sequence[bool]]
) -> None:
    everyone, rest = tuple(bench.hosts), tuple(host for host in bench.hosts if host not in slow)
    (fast,) = measure([everyone])
    whole = f"{len(everyone)} nodes: {speeds[everyone]}"
    findings = dict.fromkeys(everyone, judged(bench, speeds[everyone], whole))
    if not fast and len(rest) > 1:
        findings |= dict.fromkeys(slow, judged(bench, speeds[everyone], f"{whole}. This node is slow in pairs too"))
        if measure([rest])[0]:
            findings |= dict.fromkeys(rest, (Verdict.PASS, f"without {name_hosts(sorted(slow))}: {speeds[rest]}"))
        elif (parts := halve(rest, measure)) != [everyone]:
            blamed = {host: part for part in parts for host in part}
            for host in rest:
                own = blamed.get(host) or max((g for g in speeds if host in g and speeds[g].enough), key=len)
                among = "this is the smallest group that is slow" if host in blamed else "it is fast in a smaller group"
                findings[host] = judged(bench, speeds[own], f"{whole}. But {among}, {name_hosts(own)}: {speeds[own]}")
        elif len(rest) >= 4:
            findings = dict.fromkeys(everyone, judged(bench, speeds[everyone], f"{whole}. Each half is fast by itself"))
    for host in everyone:
        bench.record(host, "nccl-cluster", f"{len(everyone)} nodes", speeds[everyone])
        bench.conclude(host, "nccl-cluster", findings[host])

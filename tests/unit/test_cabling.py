"""Cables judged by the pattern of the rest: on small fabrics that are built here, and on a real one."""

import random
import re
from dataclasses import replace
from functools import cache

import pytest

from rackwright.facts.ib_fabric import parse_ibnetdiscover
from rackwright.hardware.cabling import Cabling
from rackwright.inspection import inspect
from tests.support import SHARED, needs_shared

REAL = SHARED / "captures/ibnetdiscover/ndr-dgx-fabric.txt"


def fabric(hosts=4, rails=4, spines=2, bundle=2):
    """From each cable's near end to its far end and rate. An end is a description and a port."""
    cables = {(f"node{h} mlx5_{r}", 1): (f"leaf{r}", h + 1, "4xNDR") for h in range(hosts) for r in range(rails)}
    for r in range(rails):
        for s in range(spines):
            for n in range(bundle):
                cables[f"leaf{r}", 33 + s * bundle + n] = f"spine{s}", 1 + r * bundle + n, "4xNDR"
    return cables


def swap(cables, one, other):
    return cables | {one: cables[other], other: cables[one]}


def slowed(cables, near, rate):
    return cables | {near: (*cables[near][:2], rate)}


def printed(cables):
    """As ibnetdiscover prints it."""
    ports = {}
    for (name, port), (far, far_port, rate) in cables.items():
        ports.setdefault(name, []).append((port, far, far_port, rate))
        ports.setdefault(far, []).append((far_port, name, port, rate))
    ids = {name: f"{'H' if ' ' in name else 'S'}-{number:016x}" for number, name in enumerate(sorted(ports), 1)}
    lines = []
    for name in sorted(ports, key=lambda name: " " in name):
        lines.append(f'{"Ca" if " " in name else "Switch"}\t64 "{ids[name]}"\t\t# "{name}"')
        lines += [f'[{p}]\t"{ids[far]}"[{q}]\t\t# "{far}" lid 7 {rate}' for p, far, q, rate in ports[name]]
    return "\n".join(lines) + "\n"


def findings(text):
    return {r.check: (r.verdict, r.evidence) for r in inspect(text.encode(), "fabric").results if r.remedy}


def verdicts(text):
    return {check: verdict for check, (verdict, _) in findings(text).items()}


def test_a_fabric_built_to_plan_has_no_finding():
    found = inspect(printed(fabric()).encode(), "fabric")
    assert {result.verdict for result in found.results} == {"pass"}
    assert [found.data[key] for key in ("leaves", "spines", "hosts", "cables")] == [4, 2, 4, 32]


@pytest.mark.parametrize("hosts", [2, 4])
def test_two_crossed_cables_of_one_host(hosts):
    crossed = swap(fabric(hosts), ("node1 mlx5_0", 1), ("node1 mlx5_2", 1))
    said = "swap the cable from node1 mlx5_2 to leaf0 port 2 with the cable from node1 mlx5_0 to leaf2 port 2"
    assert findings(printed(crossed)) == {"cabling-rails": ("fail", said)}


def test_three_cables_in_a_ring_fail_and_a_lone_stray_warns():
    ring = swap(swap(fabric(), ("node1 mlx5_0", 1), ("node1 mlx5_1", 1)), ("node1 mlx5_1", 1), ("node1 mlx5_2", 1))
    verdict, evidence = findings(printed(ring))["cabling-rails"]
    assert (verdict, evidence.count("belongs on")) == ("fail", 3)
    stray = fabric() | {("node1 mlx5_0", 1): ("leaf1", 9, "4xNDR")}
    assert verdicts(printed(stray))["cabling-rails"] == "warn"


def test_a_swap_with_an_adapter_that_names_no_host():
    text = printed(swap(fabric(), ("node0 mlx5_0", 1), ("node3 mlx5_1", 1)))
    text = re.sub(r"node3 mlx5_\d", "MT4129 ConnectX7   Mellanox Technologies", text)
    verdict, evidence = findings(text)["cabling-rails"]
    assert verdict == "fail"
    assert re.fullmatch(r"swap .* node0 mlx5_0 to leaf1 port 4 with .* adapter \w+ to leaf0 port 1", evidence)


def test_hosts_that_share_a_name_are_not_taken_for_one():
    found = inspect(re.sub("node[23]", "localhost", printed(fabric())).encode(), "fabric")
    assert found.data["hosts"] == 2
    assert "leaving out 8 adapters" in next(r.evidence for r in found.results if r.check == "cabling-rails")


def test_a_description_may_end_in_the_maker():
    text = printed(swap(fabric(), ("node1 mlx5_0", 1), ("node1 mlx5_2", 1)))
    assert verdicts(re.sub(r"(mlx5_\d)", r"\1 (Mellanox HCA)", text)) == {"cabling-rails": "fail"}


def test_two_cables_on_each_others_port_of_one_leaf_only_warn():
    found = findings(printed(swap(fabric(), ("node0 mlx5_1", 1), ("node2 mlx5_1", 1))))
    assert list(found) == ["cabling-ports"]
    assert found["cabling-ports"][0] == "warn"
    assert re.findall(r"node\d mlx5_\d", found["cabling-ports"][1]) == ["node0 mlx5_1", "node2 mlx5_1"]


def test_crossed_uplinks():
    found = findings(printed(swap(fabric(), ("leaf0", 33), ("leaf2", 36))))
    said = "swap the cable from leaf0 port 33 to spine1 port 6 with the cable from leaf2 port 36 to spine0 port 1"
    assert found == {"cabling-uplinks": ("fail", f"at the spines, {said}")}


def test_a_missing_uplink_is_one_finding():
    cables = fabric()
    del cables["leaf1", 35]
    assert findings(printed(cables)) == {"cabling-uplinks": ("warn", "leaf1 has 1 of 2 cables to spine1")}


def test_a_slow_uplink_is_one_finding():
    said = "leaf1 port 35 to spine1 port 3 runs at 2xNDR (200 Gb/s), and most run at 4xNDR (400)"
    assert findings(printed(slowed(fabric(), ("leaf1", 35), "2xNDR"))) == {"cabling-speed": ("fail", said)}


def test_an_older_switch_is_no_failure():
    cables = {
        near: (far, port, "4xHDR" if "leaf3" in (near[0], far) else rate)
        for near, (far, port, rate) in fabric().items()
    }
    assert verdicts(printed(cables)) == {"cabling-speed": "warn"}


@pytest.mark.parametrize(("rate", "verdict"), [("4xHDR", "warn"), ("1xNDR", "fail"), ("4xSDR", "fail")])
def test_a_slow_host_cable(rate, verdict):
    assert verdicts(printed(slowed(fabric(), ("node0 mlx5_0", 1), rate))) == {"cabling-speed": verdict}


def test_a_router_inside_a_switch_is_no_slow_cable():
    text = printed(fabric() | {("router x", 1): ("spine0", 60, "1xNDR")})
    (guid,) = set(re.findall(r'H-(\w+)"\S*\s+# "router', text))
    assert findings(text.replace(f'Ca\t64 "H-{guid}', f'Rt\t8 "R-{guid}').replace(f"H-{guid}", f"R-{guid}")) == {}


def test_speed_is_unverified_where_no_rate_is_printed():
    assert verdicts(printed(fabric()).replace(" 4xNDR", "")) == {"cabling-speed": "unverified"}


def test_oversubscription():
    verdict, evidence = findings(printed(fabric(hosts=8)))["oversubscription"]
    assert (verdict, evidence.count("is oversubscribed 2.0 to 1")) == ("warn", 4)


def test_a_last_entry_without_its_cable_is_cut_short():
    assert verdicts(printed(fabric()).rstrip().rpartition("\n")[0])["output-complete"] == "unverified"


@cache
def real():
    return Cabling(parse_ibnetdiscover(REAL.read_text()).cables)


def flaws(cabling):
    return [*cabling.misplaced, *cabling.missing_uplinks, *cabling.transposed]


def new_flaws(one, other):
    """The cables of each flaw that swapping the two far ends brings, and the two cables as they then are."""
    gone = {one.near, one.far, other.near, other.far}
    crossed = {replace(one, far=other.far), replace(other, far=one.far)}
    cabling = Cabling([*(cable for cable in real().cables if cable.near not in gone), *crossed])
    known = {flaw.text for flaw in flaws(real())}
    return [(set(flaw.cables), flaw.certain) for flaw in flaws(cabling) if flaw.text not in known], crossed


@needs_shared
def test_the_real_fabric_as_it_is():
    found = inspect(REAL.read_bytes(), "fabric")
    assert [found.data[key] for key in ("leaves", "spines", "hosts")] == [31, 9, 122]
    assert found.data["swaps"] == [["node-0041 HCA-5 to SW-0040 port 1", "node-0041 HCA-6 to SW-0058 port 1"]]
    assert "SW-0060 has 1 of 2 cables to SW-0023" in [flaw.text for flaw in real().missing_uplinks]


@needs_shared
@pytest.mark.parametrize("where", ["one host", "two hosts", "uplinks"])
def test_a_swap_in_the_real_fabric_is_named_and_nothing_else(where):
    chance, tried = random.Random(7), 0
    faulty = {cable.host for flaw in flaws(real()) for cable in flaw.cables}
    hosts = [list(own.values()) for host, own in real().by_host.items() if host not in faulty]
    uplinks = [cable for leaf in real().leaves for cable in real().uplinks[leaf]]
    while tried < 12:
        pool = {"one host": chance.choice(hosts), "two hosts": [c for own in hosts for c in own], "uplinks": uplinks}
        one, other = chance.sample(pool[where], 2)
        if one.far.device != other.far.device and one.near.device != other.near.device:
            found, crossed = new_flaws(one, other)
            assert found == [(crossed, True)], f"{one} and {other}"
            tried += 1


@needs_shared
@pytest.mark.parametrize(
    "ends",
    [
        pytest.param(("SW-0039 port 49", "SW-0121 port 34"), id="into a gap in the uplinks"),
        pytest.param(("node-0056 mlx5_0", "node-0056 mlx5_1"), id="with one host like it"),
        pytest.param(("node-0055 mlx5_0", "node-0113 HCA-5"), id="with one host like it, across units"),
    ],
)
def test_hard_swaps_in_the_real_fabric(ends):
    cables = [cable for leaf in real().leaves for cable in (*real().uplinks[leaf], *real().downlinks[leaf])]
    found, crossed = new_flaws(*(cable for cable in cables if str(cable.near) in ends))
    assert found == [(crossed, True)]


@needs_shared
def test_a_swap_made_in_the_text_of_the_real_fabric():
    names = {"node-0005 mlx5_0": "node-0005 mlx5_4", "node-0005 mlx5_4": "node-0005 mlx5_0"}
    text = re.sub("|".join(names), lambda name: names[name[0]], REAL.read_text())
    verdict, evidence = findings(text)["cabling-rails"]
    assert verdict == "fail"
    assert all(name in evidence for name in names)

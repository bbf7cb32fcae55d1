"""Finding slow nodes: the pure search, and the verdicts that `accept` draws from it."""

from math import ceil, log2
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwright.checks.acceptance import Speed
from rackwright.checks.floors import Floor
from rackwright.hardware.search import halve, pair_off
from rackwright.run.accept import collectives
from tests.unit.specs import spec


def measuring(is_slow):
    rounds = []

    def measure(groups):
        members = [member for group in groups for member in group]
        assert len(members) == len(set(members)), "a node can't be in two tests at once"
        rounds.append(groups)
        return [not is_slow(set(group)) for group in groups]

    return measure, rounds


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(3, 128).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), max_size=n // 3))))
def test_pairs_find_exactly_the_slow_nodes_in_a_logarithm_of_rounds(case):
    count, slow = case
    measure, rounds = measuring(lambda group: group & slow)
    found = pair_off(range(count), measure, lambda one, other: 1)
    assert (found.slow, found.proven) == (slow, set(range(count)) - slow)
    assert len(rounds) <= ceil(log2(count)) + 2


@pytest.mark.parametrize("slow", [0, 77, 127])
def test_one_slow_node_of_128_takes_two_rounds(slow):
    measure, rounds = measuring(lambda group: slow in group)
    assert pair_off(range(128), measure, lambda one, other: 1).slow == {slow}
    assert list(map(len, rounds)) == [64, 2]


def test_when_all_are_slow_the_search_ends_and_proves_nobody():
    measure, rounds = measuring(lambda group: True)
    found = pair_off(range(128), measure, lambda one, other: 1)
    assert (found.slow, found.proven, len(rounds)) == (set(), set(), 3)


def test_members_that_cannot_reach_each_other_are_never_paired():
    measure, rounds = measuring(lambda group: 4 in group)
    assert pair_off(range(9), measure, lambda one, other: int(one % 2 == other % 2)).slow == {4}
    assert all(one % 2 == other % 2 for pairs in rounds for one, other in pairs)


def test_halving_finds_a_node_that_is_slow_only_in_a_crowd():
    measure, rounds = measuring(lambda group: 77 in group and len(group) > 2)
    assert halve(range(128), measure) == [(76, 77, 78, 79)]
    assert len(rounds) == 6


def verdicts(load, count, speed_of):
    """Of the pairs and of the whole cluster, by node number, where they are not passes."""
    cluster, findings = load(spec(f"n[1-{count}]")), {}
    bench = SimpleNamespace(
        cluster=cluster,
        hosts=list(cluster.nodes),
        say=lambda message: None,
        record=lambda *figure: None,
        side_by_side=lambda function, items: list(map(function, items)),
        conclude=lambda host, check, finding: findings.update({(int(host[1:]), check): finding}),
    )
    runs = SimpleNamespace(run=lambda group: Speed("GB/s", Floor(320, ""), speed_of({int(h[1:]) for h in group})))
    collectives.test_collectives(bench, runs)
    assert len(findings) == 3 * count
    return {key: finding for key, finding in findings.items() if finding[0] != "pass"}


def test_only_the_slow_node_is_blamed_for_a_slow_cluster(load):
    found = verdicts(load, 128, lambda group: 200 if 40 in group and len(group) > 1 else 370)
    assert {key: finding[0] for key, finding in found.items()} == {
        (40, "nccl-pairs"): "fail",
        (40, "nccl-cluster"): "fail",
    }


def test_a_slow_way_between_two_halves_is_blamed_on_no_single_node(load):
    found = verdicts(load, 16, lambda group: 200 if min(group) <= 8 < max(group) else 370)
    assert set(found) == {(number, "nccl-cluster") for number in range(1, 17)}
    assert "Each half is fast by itself" in found[1, "nccl-cluster"][1]


def test_a_slow_corner_of_the_fabric_is_narrowed_down(load):
    found = verdicts(load, 16, lambda group: 200 if {9, 12} <= group else 370)
    assert set(found) == {(number, "nccl-cluster") for number in (9, 10, 11, 12)}
    assert "smallest group that is slow, n[9-12]" in found[9, "nccl-cluster"][1]


def test_two_sound_nodes_that_are_slow_together_get_a_warning(load):
    found = verdicts(load, 4, lambda group: 200 if group == {1, 2} else 370)
    assert {key: finding[0] for key, finding in found.items()} == {(1, "nccl-pairs"): "warn", (2, "nccl-pairs"): "warn"}

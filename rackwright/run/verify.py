"""Running the checks: on one node of a run, or on a whole cluster with nothing changed."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gevent

from rackwright.checks import CHECKS, Check, Result, Verdict
from rackwright.checks.cabling import was_swept
from rackwright.checks.site import checks_of, unreachable_results, waive
from rackwright.errors import NodeError
from rackwright.facts.health import SETTLING, health_probes, surveyors
from rackwright.facts.ib_fabric import IB_FABRIC
from rackwright.facts.probe import Probe, Reading, Unobserved
from rackwright.plan.cluster import Cluster
from rackwright.plan.memo import named_hosts
from rackwright.report.report import Report
from rackwright.report.results import findings
from rackwright.roles.context import Context, Peers
from rackwright.run.node import Node
from rackwright.run.options import Options
from rackwright.run.session import Session
from rackwright.run.side_by_side import FirstReads

_SETTLE_SECONDS = 60
# For the neighbours that a node pings.
_PARTNER_SECONDS = 5
_Answered = Mapping[tuple[str, str], Reading]


def run_checks(node: Node, checks: Sequence[Check] = CHECKS, answered: _Answered | None = None) -> list[Result]:
    """`answered` holds what it has just been asked, which is not asked again."""
    context, earlier = node.context, answered or {}
    # The peers are frozen, so that a check reads the answer to the very question that was asked.
    context = replace(
        context, peers=context.peers.frozen() if isinstance(context.peers, Peers) else dict(context.peers)
    )
    if probes := _questions(context, checks):
        known = {probe.name: earlier[_wording(probe)] for probe in probes if _wording(probe) in earlier}
        if unasked := [probe for probe in probes if probe.name not in known]:
            known |= node.shell.read(unasked)
        context = replace(context, facts=context.facts.succeeded_by({**context.facts.readings, **known}))
    results = [check.run(context) for check in checks]
    return waive(context.cluster, [replace(result, evidence=node.shell.redact(result.evidence)) for result in results])


def _questions(context: Context, checks: Sequence[Check]) -> list[Probe[Any]]:
    probes = {}
    for check in checks:
        with suppress(Unobserved):
            if check.probe and check.applies(context.cluster, context.node):
                probe = check.probe(context)
                probes[probe.name] = probe
    return list(probes.values())


def _wording(probe: Probe[Any]) -> tuple[str, str]:
    return probe.name, probe.command


def settled_results(node: Node, checks: Sequence[Check], patient: bool) -> list[Result]:
    """Links train and clocks lock on for a while after a change, so those checks get that long."""
    slow = {check.name for check in checks if check.settles}
    deadline, told = time.monotonic() + _SETTLE_SECONDS, set[str]()
    while True:
        results = run_checks(node, checks)
        open_findings = [result for result in findings(results) if not result.waived]
        if node.context.lacks_peers:
            # No wait brings the other nodes back.
            open_findings = [result for result in open_findings if result.verdict != Verdict.UNVERIFIED]
        unsettled = {result.check for result in open_findings} & slow
        hopeless = any(result.verdict == Verdict.FAIL and result.check not in slow for result in open_findings)
        if not (patient and unsettled and time.monotonic() < deadline) or hopeless:
            return results
        if unsettled != told:
            node.say(f"waiting for {', '.join(sorted(unsettled))}")
        told = unsettled
        gevent.sleep(2)
        node.refresh(also=_to_ask_again(node.context, unsettled))


def _to_ask_again(context: Context, unsettled: set[str]) -> set[Probe[Any]]:
    """A node whose links came up after the others' sweep makes one of its own. One that is miscabled has no need."""
    again = {probe for probe in SETTLING if probe.name in context.facts.readings}
    only_cables = context.node.fabric.kind == "infiniband" and unsettled <= {"cabling-rails", "cabling-plan"}
    return again | {IB_FABRIC} if only_cables and not was_swept(context) else again


def verify(cluster: Cluster, hosts: Sequence[str], on_step: Callable[[], None] = lambda: None) -> list[Result]:
    return list(examine(cluster, hosts, on_step).results)


def examine(cluster: Cluster, hosts: Sequence[str], on_step: Callable[[], None] = lambda: None) -> Report:
    """Two steps for each host: read it, then check it."""
    return _examine(Session.alone(cluster, hosts, Options()), hosts, on_step)


def collect(cluster: Cluster, hosts: Sequence[str]) -> tuple[Report, dict[str, dict[str, Reading]]]:
    """The report, and every answer that it rests on. Those of the hosts' peers are among them."""
    session = Session.alone(cluster, hosts, Options())
    report = _examine(session, hosts, lambda: None)
    shells = {name: session.node(name).shell for name in cluster.in_service}
    heard = {
        name: {
            probe: replace(one, output=shell.redact(one.output), errors=shell.redact(one.errors))
            for probe, one in shell.heard.items()
        }
        for name, shell in shells.items()
    }
    return report, {name: readings for name, readings in heard.items() if readings}


def _examine(session: Session, hosts: Sequence[str], on_step: Callable[[], None]) -> Report:
    """Verdicts compare nodes, so they wait for the last. What is asked of a node does not."""
    cluster, checks = session.cluster, checks_of(session.cluster)
    reads = FirstReads(lambda name: session.node(name).refresh(also=health_probes(cluster, cluster.machines[name])))
    unreachable, answered = reads.failures, dict[str, _Answered]()

    def ask(name: str) -> None:
        reads.wait([name])
        try:
            if name not in unreachable:
                reads.begin(partners := peers_of(cluster, name))
                reads.wait(cluster.others(name, most=2), _PARTNER_SECONDS)
                answered[name] = _ask_ahead(session.node(name), partners, checks)
        except NodeError as error:
            unreachable[name] = str(error)
        on_step()

    def check(name: str) -> list[Result]:
        try:
            if name not in unreachable:
                return run_checks(session.node(name), checks, answered.pop(name))
        except NodeError as error:
            unreachable[name] = str(error)
        finally:
            session.node(name).shell.disconnect()
            on_step()
        return waive(cluster, unreachable_results(cluster, name, checks, unreachable[name]))

    session.each(ask, hosts)
    reads.wait_for_all_begun()
    results = [result for results in session.each(check, hosts) for result in results]
    nodes = {name: session.node(name).context for name in hosts if name not in unreachable and name in cluster.nodes}
    return Report("verify", cluster.spec.name, results, cluster.spec.label, nodes)


def _ask_ahead(node: Node, partners: Sequence[str], checks: Sequence[Check]) -> _Answered:
    """With the partners that have been read by now. A question that a late one changes is asked again."""
    context = node.context
    names = (node.plan.name, *partners, *context.cluster.others(node.plan.name, most=8))
    near = Peers({name: context.peers[name] for name in names if name in context.peers})
    probes = _questions(replace(context, peers=near), checks)
    readings = node.shell.read(probes) if probes else {}
    return {_wording(probe): readings[probe.name] for probe in probes if probe.name in readings}


def managed_with(cluster: Cluster, name: str) -> list[str]:
    """The subnet managers and, for one of them, the members of its partitions, whose ports it lists."""
    managers = cluster.subnet_managers if cluster.spec.fabric.kind == "infiniband" else []
    if name not in managers:
        return list(managers)
    listed = {host for one in cluster.spec.fabric.partitions for host in named_hosts(one.hosts)}
    return [*managers, *(host for host in cluster.others(name) if host in listed)]


def peers_of(cluster: Cluster, name: str) -> list[str]:
    """The nodes that this node's roles and checks look at. Two neighbours are enough to tell the odd one out."""
    ranks = [host for _, replica in cluster.replicas(cluster.machines[name]) for host in replica.hosts if host != name]
    return list(
        dict.fromkeys([*managed_with(cluster, name), *surveyors(cluster), *cluster.others(name, most=2), *ranks])
    )

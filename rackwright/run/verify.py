"""Running the checks: on one node of a run, or on a whole cluster with nothing changed."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import gevent
from pyinfra.api import Config, Inventory, State

from rackwright.checks import CHECKS, Check, Result, Verdict
from rackwright.errors import NodeError
from rackwright.facts.probe import Facts, Unobserved
from rackwright.plan.cluster import Cluster
from rackwright.report.results import findings
from rackwright.run.connection import host_data, refuse_placeholders
from rackwright.run.node import Node
from rackwright.run.options import Options, secrets_of
from rackwright.run.session import Session

_SETTLE_SECONDS = 60


def run_checks(node: Node, checks: Sequence[Check] = CHECKS) -> list[Result]:
    context, probes = node.context, []
    for check in checks:
        with suppress(Unobserved):
            if check.probe and check.applies(context.cluster, context.node):
                probes.append(check.probe(context))
    if probes:
        # The peers are frozen, so that a check reads the answer to the very question that was asked.
        context = replace(context, peers=dict(context.peers))
        context = replace(context, facts=Facts({**context.facts.readings, **node.shell.read(probes)}))
    results = [check.run(context) for check in checks]
    return [replace(result, evidence=node.shell.redact(result.evidence)) for result in results]


def settled_results(node: Node, checks: Sequence[Check], patient: bool) -> list[Result]:
    """Links train and clocks lock on for a while after a change, so those checks get that long."""
    slow = {check.name for check in checks if check.settles}
    deadline, told = time.monotonic() + _SETTLE_SECONDS, set[str]()
    while True:
        results = run_checks(node, checks)
        unsettled = {result.check for result in findings(results) if result.verdict != Verdict.UNVERIFIED}
        if not (patient and unsettled and unsettled <= slow and time.monotonic() < deadline):
            return results
        if unsettled != told:
            node.say(f"waiting for {', '.join(sorted(unsettled))}")
        told = unsettled
        gevent.sleep(2)
        node.refresh()


def verify(cluster: Cluster, hosts: Sequence[str], on_step: Callable[[], None] = lambda: None) -> list[Result]:
    """Two steps for each host: read it, then check it."""
    data = host_data(cluster)
    refuse_placeholders(cluster, data)
    inventory = Inventory((list(data.items()), {}))
    state = State(inventory, Config(), initial_limit=[inventory.get_host(name) for name in hosts])
    session = Session(state, cluster, Options(), secrets_of(cluster, serving=False))
    unreachable: dict[str, str] = {}

    def read(name: str) -> None:
        try:
            session.node(name).refresh()
            session.read_peers(peers_of(cluster, name))
        except NodeError as error:
            unreachable[name] = str(error)
        on_step()

    def check(name: str) -> list[Result]:
        try:
            if name not in unreachable:
                return run_checks(session.node(name))
        except NodeError as error:
            unreachable[name] = str(error)
        finally:
            session.node(name).shell.disconnect()
            on_step()
        remedy = "Make the node reachable, then verify again."
        applying = [c for c in CHECKS if c.applies(cluster, cluster.nodes[name])]
        return [Result(name, c.name, Verdict.UNVERIFIED, unreachable[name], remedy) for c in applying]

    state.pool.map(read, hosts)
    return [result for results in state.pool.map(check, hosts) for result in results]


def peers_of(cluster: Cluster, name: str) -> list[str]:
    """The nodes that this node's roles and checks look at."""
    if cluster.spec.fabric.kind == "infiniband":
        return cluster.subnet_managers
    return cluster.others(name)[:2] if cluster.spec.fabric.kind == "roce" else []

"""The way back for a host that was out of service: its checks first, and then its routes and its duties."""

import logging

from pyinfra.api import Host

from rackwright.checks import Verdict
from rackwright.report.results import findings
from rackwright.roles import is_whole
from rackwright.run import steps
from rackwright.run.node import Node
from rackwright.run.rows import FITNESS_CHECKS, Row, cluster_of
from rackwright.run.rows import Step as Step
from rackwright.run.session import Session
from rackwright.run.verify import settled_results


def rows(host: Host, roles: list[str]) -> list[Row]:
    """They follow `health`, in a whole run that has such a host."""
    cluster = cluster_of(host)
    if not (cluster and cluster.returning) or not is_whole(roles):
        return []
    found: list[Row] = [("return", _prove, roles)]
    found += [(f"{name} after the return", _again, [name]) for name in ("firewall", "front")]
    if cluster.spec.fabric.kind == "infiniband":
        # opensm stays off for as long as it sees a master that is not on its list, so the stand-in stops first.
        found += [("handover", _hand_over, ["subnet-manager"]), ("takeover", _again, ["subnet-manager"])]
        found += [("health after the return", steps.health, roles)]
    return found


def _prove(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    name = node.plan.name
    if name not in session.cluster.returning:
        return None
    if not real:
        node.say("will be back in service once it has passed its checks")
        return None
    results = findings(settled_results(node, FITNESS_CHECKS, patient=session.has_acted))
    if unmet := ", ".join(result.check for result in results if result.verdict != Verdict.WARN):
        session.left_out[name] = unmet
        node.say(f"stays out of service, because it did not pass {unmet}", logging.WARNING)
        return None
    session.cluster.take_back(name)
    session.cluster.save_lock()
    node.say("back in service")
    if absent := [host for host in session.cluster.lock.fronts if not session.takes_part(host)]:
        node.say(f"{' and '.join(absent)} will route to it after a run there", logging.WARNING)
    return None


def _again(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    return steps.role(session, node, roles, real) if real else None


def _hand_over(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    return None if node.plan.name in session.cluster.subnet_managers else _again(session, node, roles, real)

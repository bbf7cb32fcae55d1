"""The rows that give a node to its scheduler, once the node has passed its checks."""

import logging
from functools import partial
from weakref import WeakKeyDictionary

from pyinfra.api import Host

from rackwright.checks import Verdict
from rackwright.facts.slurm import LAST_JOBS, NodeState
from rackwright.facts.upkeep import TURN
from rackwright.report.text import describe
from rackwright.roles import is_whole, kubernetes, slurm
from rackwright.run import kubectl, slurm_drain, steps
from rackwright.run.node import Node
from rackwright.run.rows import FITNESS_CHECKS, Row, cluster_of
from rackwright.run.rows import Step as Step
from rackwright.run.session import Session
from rackwright.run.slurm import record_cabling
from rackwright.run.verify import settled_results

_STATES: "WeakKeyDictionary[Session, dict[str, NodeState]]" = WeakKeyDictionary()


def rows(host: Host, roles: list[str]) -> list[Row]:
    if not (cluster := cluster_of(host)):
        return []
    spec = cluster.spec
    found: list[Row] = []
    if spec.slurm and slurm.NAME in roles:
        found += [] if is_whole(roles) else [("health", steps.health, roles)]
        found += [("admission to slurm", _admit, roles), ("slurm after the checks", _complete, [slurm.NAME])]
        found += [("resume in slurm", _resume, roles)]
    if spec.kubernetes and spec.kubernetes.kubeconfig and kubernetes.NAME in roles:
        found += [("node labels", _label, roles)]
    return found


def _is_held(session: Session, node: Node) -> bool:
    """By a drain of Rackwright's that no turn will end."""
    state = _STATES.get(session, {}).get(slurm_drain.name_of(node) or "")
    return bool(state and state.is_ours and not node.fact(TURN))


def _admit(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    if not real:
        return None
    with session.locks[slurm.NAME]:
        if session not in _STATES:
            _STATES[session] = slurm_drain.settle_members(session)
    if not slurm.is_node(session.cluster, node.plan) or (
        slurm.is_admitted(node.context) and not _is_held(session, node)
    ):
        return None
    results = settled_results(node, FITNESS_CHECKS, patient=session.has_acted)
    if failed := ", ".join(result.check for result in results if result.verdict == Verdict.FAIL):
        node.say(f"gets no jobs from Slurm, because it failed {failed}", logging.WARNING)
    elif slurm_drain.stays(node):
        session.proven.add(node.plan.name)
    return None


def _complete(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    """The cabling is known only now, and so is who has come and gone."""
    if not real:
        return None
    with session.locks[slurm.NAME]:
        if "slurm's cabling" not in session.once:
            session.once.add("slurm's cabling")
            record_cabling(session)
            session.cluster.save_lock()
    if not slurm.is_host(session.cluster, node.plan) and LAST_JOBS.name not in node.context.facts.readings:
        # It has left in this run.
        node.refresh()
    return steps.role(session, node, roles, real)


def _resume(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    due = real and node.plan.name in session.proven and _is_held(session, node)
    return partial(slurm_drain.reopen, node) if due else None


def _label(session: Session, node: Node, roles: steps.Roles, real: bool) -> steps.Work:
    changes = kubectl.label_changes(node)
    for change in changes if not real else ():
        node.say(f"will change  {describe(change)}")
    return partial(kubectl.set_labels, node, changes) if changes else None

"""The rows of pyinfra's table. Each looks at a node and returns the work to do there, if any.

pyinfra calls a step once for the preview and again for real, so looking never changes a node.
"""

import atexit
import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial

from rackwright.checks import CHECKS, Check, Result, Verdict
from rackwright.checks.check import HEALTH
from rackwright.checks.endpoint import answering_models
from rackwright.checks.site import checks_of
from rackwright.errors import Exit, NodeError
from rackwright.facts.gpu_software import REPLICA_ERRORS
from rackwright.facts.health import health_probes
from rackwright.facts.system import MODULES, REBOOT_RECORD
from rackwright.facts.upkeep import NEW, NEW_FILE, TURN, UNDONE, UNDONE_FILE
from rackwright.report.results import exit_status, findings, tally
from rackwright.report.text import describe, printable
from rackwright.roles import SERVING_ROLES, is_whole, leftovers, monitoring, roles_of
from rackwright.roles.replica import replicas_of
from rackwright.roles.replicas import ITS_CHECKS, ITS_SUCCESSORS, RankService
from rackwright.run import late_decisions, maintenance, managers, reboot, rollout, slurm, weights
from rackwright.run.jobs import job_of
from rackwright.run.node import Node
from rackwright.run.preflight import check_machine, check_sources
from rackwright.run.secrets import adopt_from
from rackwright.run.session import Session
from rackwright.run.summary import summary
from rackwright.run.verification import AGAINST_THE_SPEC
from rackwright.run.verify import peers_of, run_checks, settled_results
from rackwright.run.waves import Waves
from rackwright.state.files import Leftover
from rackwright.state.units import Service, Unit

Work = Callable[[], None] | None
Roles = Sequence[str]
_USING_FILES = ("subnet-manager", "storage", "slurm", "replicas", "front")


def _shown_as_a_change() -> None:
    """For a row of a preview, and for one whose work was done together with other nodes'."""


def _adopt_secrets(session: Session, node: Node) -> None:
    if session.credentials and session.cluster.is_front(node.plan):
        with session.locks["secrets"]:
            for front in session.cluster.lock.fronts if "secrets" not in session.once else ():
                if session.credentials.is_incomplete:
                    adopt_from(session.node(front).shell, session.credentials)
            session.once.add("secrets")


def _say_goodbye(session: Session) -> None:
    lines = [*monitoring.summary(session.cluster), *summary(session.cluster, session.not_serving(), session.answering)]
    print(*(["", *map(printable, lines)] if lines else []), sep="\n", file=sys.stderr)


def preflight(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    name = node.plan.name
    if real and "front" in roles and "summary" not in session.once:
        session.once.add("summary")
        # After pyinfra's table, and whichever hosts have dropped out by then.
        atexit.register(_say_goodbye, session)
    if (name, real) not in session.admitted:
        try:
            node.shell.exclusive = real
            slurm.prepare(session, node)
            node.begin()
            check_machine(node)
            late_decisions.record_address(session, node)
            slurm.record_host(session, node)
            _adopt_secrets(session, node)
            session.read_peers(peers_of(session.cluster, name))
            if (name, False) not in session.admitted:
                check_sources(node)
        except NodeError as error:
            raise NodeError(f"{error}\nPreflight failed, so this node is left untouched.") from None
        session.admitted.add((name, real))
    node.roles = roles
    if real:
        node.changes(roles)
        _forget_settled_causes(session, node)
        # Not as work, which the table would show as a change to the node.
        session.cluster.save_lock()
    else:
        _preview(session, node, roles)
    return None


def _forget_settled_causes(session: Session, node: Node) -> None:
    if node.context.facts[REBOOT_RECORD].causes:
        reboot.forget_settled_causes(node, node.differences(roles_of(session.cluster)))


def _preview(session: Session, node: Node, roles: Roles) -> None:
    changes = node.differences(roles)
    permitted = Waves.of(session).foresee(node, changes, roles)
    held = [change for change in maintenance.disturbing(node, changes) if change not in permitted]
    for change in [*changes, *maintenance.unfinished_turn(node)]:
        if change in held or (change.resource.only_by_reboot and reboot.survived_a_reboot(node, change)):
            node.say(f"will stay pending  {describe(change)}: {maintenance.why_pending(node, change)}", logging.WARNING)
        else:
            node.say(f"will change  {describe(change)}")
    node.foreseen = bool(permitted or node.context.facts[TURN])


def role(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    (name,) = roles
    if not real:
        return _shown_as_a_change if node.differences(roles) else None
    if name == "subnet-manager":
        late_decisions.decide_subnet_managers(session, node)
    if name == "front" and session.credentials and session.cluster.is_front(node.plan):
        session.credentials.save()
    if name == "weights":
        return partial(_fetch_weights, node, fetch) if (fetch := weights.fetch(session, node)) else None
    # Halfway through a turn anything may fail, and only the turn can take it back.
    if node.fact(TURN) or not node.doable(name, node.harmless_ceiling):
        return None
    if name == "subnet-manager":
        return partial(managers.converge, session, node)
    return partial(node.converge, roles, node.harmless_ceiling)


def _fetch_weights(node: Node, fetch: Callable[[], None]) -> None:
    fetch()
    node.do(":", 60, "brought its weights up to date")


def first_boot(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    # Other nodes look at this one from here on, so all of it is read again.
    if node.context.facts[TURN] or not node.never_served:
        return None
    if not real:
        return _shown_as_a_change if node.foreseen else None
    if not (job := job_of(session, node, node.changes(roles), roles)) or job.needs_turn:
        return None
    node.held_because = job.permission.why_no_more or None
    work = partial(maintenance.change, node, roles, job.reach, session.options)
    return work if job.changes else None


def in_service(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    if not real:
        return _shown_as_a_change if node.in_service and node.foreseen else None
    if not Waves.of(session).row("maintenance", node, _of_a_turn(roles), lambda one: one.in_service):
        return None
    if "subnet-manager" in roles:
        # The rails may have become InfiniBand only now.
        late_decisions.decide_subnet_managers(session, node)
        managers.converge(session, node)
    return _shown_as_a_change


def _of_a_turn(roles: Roles) -> list[str]:
    """These two have guards of their own."""
    return [name for name in roles if name not in (leftovers.NAME, "subnet-manager")]


def health(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    """A row of its own, so that every node has been read before any is compared with the others."""
    if real:
        (node.refresh if session.has_acted else node.read_more)(health_probes(session.cluster, node.plan))
        session.read_peers(peers_of(session.cluster, node.plan.name), health=True)
    return None


def _checks_for(session: Session, roles: Roles) -> list[Check]:
    wanted = {"preflight", *roles, *([HEALTH] if is_whole(roles) else [])}
    return [check for check in checks_of(session.cluster) if check.role in wanted]


def _of_the_node(checks: Sequence[Check]) -> list[Check]:
    """The site's own may well ask the replica."""
    return [check for check in checks if check.role not in SERVING_ROLES and check in CHECKS]


def admission(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    """A node gets a new replica only once it has passed its checks."""
    if real and any(change.waits_for == ITS_CHECKS for change in node.changes(["replicas"])):
        own = _of_the_node(_checks_for(session, roles))
        rollout.admit(session, node, settled_results(node, own, patient=session.has_acted))
    return None


def serve(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    if not real:
        return _shown_as_a_change if any(c.waits_for == ITS_CHECKS for c in node.differences(["replicas"])) else None

    def due(one: Node) -> bool:
        if one.plan.name not in session.proven or one.context.facts[TURN]:
            return False
        one.converge(["replicas"], one.harmless_ceiling)
        return any(isinstance(c.resource, RankService) and not c.resource.running for c in one.changes(["replicas"]))

    started = Waves.of(session).row("serve", node, ["replicas"], due)
    return partial(rollout.await_replicas, node) if started or rollout.unready(node) else None


def retire(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    """A replica that has moved to other nodes stops last."""

    def waits(one: Node) -> bool:
        return any(change.waits_for == ITS_SUCCESSORS for change in one.differences(["replicas"]))

    def due(one: Node) -> bool:
        if replaced := waits(one) and rollout.is_replaced(session, one):
            session.proven.add(one.plan.name)
        return replaced

    worked = Waves.of(session).row("retire", node, ["replicas"], due) if real else waits(node)
    return _shown_as_a_change if worked else None


def held_back(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    """Nodes that waited for others, whose replicas may have started since."""
    waves = Waves.of(session)
    worked = real and waves.row("held back", node, _of_a_turn(roles), lambda one: one in waves.deferred)
    return _shown_as_a_change if worked else None


def clear_leftovers(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    """Last, because what still runs may need its files."""
    own = [leftovers.NAME]
    if not (found := node.changes(own) if real else node.differences(own)):
        return None
    if not real:
        return _shown_as_a_change
    in_use = [change for change in node.differences(_USING_FILES) if isinstance(change.resource, Unit | Service)]
    if in_use and any(isinstance(change.resource, Leftover) for change in found):
        node.held_because = node.held_because or f"{in_use[0].resource.label} may still need it"
        return None
    if job := job_of(session, node, found, roles):
        node.held_because = job.permission.why_no_more or None
    ceiling = job.permission.ceiling if job and not job.permission.needs_hook else node.harmless_ceiling
    return partial(node.converge, own, ceiling) if node.doable(leftovers.NAME, ceiling) else None


def checks(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    if not real:
        return None
    pending = [*node.changes(roles), *maintenance.unfinished_turn(node)]
    _forget_settled_causes(session, node)
    late_decisions.record_python_packages(session, node)
    own = _checks_for(session, roles)
    if node.changed and node.context.replica and is_whole(roles):
        node.refresh(also=[REPLICA_ERRORS])
    results = settled_results(node, own, patient=session.has_acted and not pending)
    if is_whole(roles) and node.plan.has_gpus:
        named = {check.name for check in _of_the_node(own)} - (AGAINST_THE_SPEC if pending else set())
        if not node.context.facts[TURN]:
            rollout.mark(session, node, [result for result in results if result.check in named])
        if not pending and node.context.facts[UNDONE]:
            node.shell.must(f"rm -f {UNDONE_FILE}", 60, "forgetting a change that failed")
    if node.context.facts[NEW] and node.context.facts[MODULES]["nvidia"].loaded:
        node.shell.must(f"rm -f {NEW_FILE}", 60, "noting that it is in service")
    for change in pending:
        node.say(f"pending  {describe(change)}: {maintenance.why_pending(node, change)}", logging.WARNING)
    _conclude(session, node, results, len(pending))
    return None


def only_checks(session: Session, node: Node, roles: Roles, real: bool) -> Work:
    if real:
        _conclude(session, node, run_checks(node, checks_of(session.cluster)), pending=0)
    return None


def _conclude(session: Session, node: Node, results: Sequence[Result], pending: int) -> None:
    for found in findings(results):
        node.say(f"{found.verdict}  {found.check}: {found.evidence}. {found.remedy}", logging.WARNING)
    status = session.outcomes[node.plan.name] = Exit.FINDINGS if pending else exit_status(results)
    by_name = {result.check: result for result in results}
    if "completion" in by_name and by_name["completion"].verdict == Verdict.FAIL:
        session.left_out.setdefault(node.plan.name, "completion")
    session.answering |= answering_models(session.cluster, results)
    counts = f"checks: {tally(results)}" + (f"; {pending} changes pending" if pending else "")
    if status != Exit.OK:
        raise NodeError(counts)
    node.say(counts)
    heads = [replica for replica in replicas_of(node.context) if not replica.rank]
    if "completion" in by_name and heads:
        where = ", ".join(f"{replica.entry.name} at {replica.local_url}/v1" for replica in heads)
        node.say(f"serving {where} on the node: {by_name['completion'].evidence}")

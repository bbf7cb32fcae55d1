"""Changes that disturb: the first boot of a new node, and the safe way through for a node in service."""

import logging
from collections.abc import Sequence
from shlex import quote

from rackwright.checks import CHECKS, Check, Verdict
from rackwright.checks.check import HEALTH
from rackwright.errors import NodeError
from rackwright.facts.probe import Unobserved
from rackwright.facts.software import UNITS
from rackwright.report.results import findings
from rackwright.report.text import describe
from rackwright.roles.replica import START_SECONDS
from rackwright.run import reboot
from rackwright.run.node import Node
from rackwright.run.permission import Permission, ask_permission
from rackwright.run.session import Session
from rackwright.run.verify import settled_results
from rackwright.state.resource import Change, Disturbs
from rackwright.state.settings import Setting
from rackwright.state.units import restart_command


def disturbing(node: Node, changes: Sequence[Change]) -> list[Change]:
    """What the role rows leave for this step."""
    held = [c for c in changes if c.doable and c.resource.disturbs > node.harmless_ceiling]
    return [*held, *reboot.causes(node, changes)]


def allowed(session: Session, node: Node, changes: Sequence[Change]) -> tuple[list[Change], Permission | None]:
    wanted = disturbing(node, changes)
    if not wanted:
        return [], None
    permission = ask_permission(node, session.options)
    node.held_because = permission.why_no_more or None
    return [change for change in wanted if change.resource.disturbs <= permission.ceiling], permission


def why_pending(node: Node, change: Change) -> str:
    if change.waits_for:
        return f"waits for {change.waits_for}" if change.resource.waits_for else change.waits_for
    if isinstance(change.resource, Setting) and reboot.survived_a_reboot(node, change):
        return f"a reboot did not bring this about, so there will be no second one. {change.resource.if_reboot_fails}"
    return node.held_because or "it came up after its step had run. Run again"


def maintain(session: Session, node: Node, roles: Sequence[str]) -> None:
    changes, permission = allowed(session, node, node.changes(roles))
    if not changes or not permission:
        return
    takes_node_down = permission.replicas or any(c.resource.disturbs > Disturbs.SERVICE for c in changes)
    if not (node.in_service and takes_node_down):
        _carry_out(session, node, roles, changes, permission)
        return
    with session.budget.turn() as granted:
        if not granted:
            node.held_because = "`maintenance.max_unavailable` nodes have failed in this step. Mend those first"
            return
        # The wait may have been long.
        changes, permission = allowed(session, node, node.changes(roles))
        if changes and permission:
            watched = [check for check in CHECKS if check.role not in ("base", "runtime", HEALTH) and not check.probe]
            healthy = [check for check in watched if check.run(node.context).verdict == Verdict.PASS]
            _carry_out(session, node, roles, changes, permission)
            _confirm_health(node, roles, healthy)


def _confirm_health(node: Node, roles: Sequence[str], healthy: Sequence[Check]) -> None:
    """A node that comes out worse than it went in keeps its turn, which stops a bad change from spreading."""
    for change in node.changes(roles):
        if change.resource.only_by_reboot and reboot.survived_a_reboot(node, change):
            raise NodeError(f"{describe(change)}: {why_pending(node, change)}")
    if broken := findings(settled_results(node, healthy, patient=True)):
        raise NodeError("\n".join(f"{r.check} held before this step, and now: {r.evidence}" for r in broken))


def _carry_out(
    session: Session, node: Node, roles: Sequence[str], changes: Sequence[Change], permission: Permission
) -> None:
    if any(change.resource.disturbs > Disturbs.SERVICE for change in changes):
        drain(node, permission.replicas)
    try:
        node.converge(roles, permission.ceiling)
        # Installing takes minutes, so a job may have started since permission was asked.
        permitted, _ = allowed(session, node, remaining := node.changes(roles))
        if reboot.causes(node, permitted):
            if change := next(iter(reboot.unfinished(remaining)), None):
                raise NodeError(f"not rebooting without this: {describe(change)}: {why_pending(node, change)}")
            reboot.reboot(node, remaining)
            node.changes(roles)
            node.converge(roles, permission.ceiling)
    except (NodeError, Unobserved):
        put_back(node, wait=False)
        raise
    put_back(node, wait=True)


def drain(node: Node, replicas: Sequence[str]) -> None:
    for unit in replicas:
        node.say(f"stopping {unit}, once its requests have finished")
        node.drained.add(unit)
        node.shell.must(f"systemctl stop {quote(unit)}.service", 300, f"stopping {unit}")


def put_back(node: Node, wait: bool, every: bool = False) -> None:
    """Unless `every` is set, a replica that this run has retired stays down."""
    units = [unit for unit in sorted(node.drained) if every or node.context.facts[UNITS][unit].enabled]
    node.drained.clear()
    for unit in units:
        node.say(f"starting {unit}")
        if wait:
            node.shell.must(restart_command(unit, only_if_down=True), START_SECONDS + 300, f"starting {unit}")
            continue
        try:
            node.shell.run(f"systemctl start --no-block {quote(unit)}.service", 60)
        except NodeError as error:
            node.say(f"{unit} is left stopped: {error}", logging.WARNING)
    if units and wait:
        node.refresh()

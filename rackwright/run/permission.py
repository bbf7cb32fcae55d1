"""Who is using a node's GPUs, and how far that lets a run go."""

from dataclasses import dataclass

from rackwright.facts.gpu import COMPUTE_APPS, GPU_USERS
from rackwright.facts.probe import Facts, ToolFailed, Unobserved
from rackwright.facts.software import UNITS
from rackwright.roles.replica import UNIT_PREFIX
from rackwright.run.node import Node
from rackwright.run.options import Options, how_to_allow
from rackwright.state.resource import Disturbs

# These hold the GPUs open without working on them. The kernel cuts names at 15 characters.
_HOUSEKEEPING = {"nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "dcgm-exporter", "nvidia-smi"}


@dataclass(frozen=True)
class Permission:
    ceiling: Disturbs
    why_no_more: str
    replicas: tuple[str, ...]
    """Rackwright's own that are up, or on their way up."""


def other_work(facts: Facts) -> list[str]:
    """GPU work that is not Rackwright's. What can't be seen is assumed to be there."""
    try:
        holders = {user.pid: user for user in facts[GPU_USERS]}
        try:
            computing = facts[COMPUTE_APPS]
        except ToolFailed:
            computing = {}
    except Unobserved as reason:
        return [f"perhaps, because it can't be told ({reason})"]
    own = {pid for pid, user in holders.items() if f"/{UNIT_PREFIX}" in user.cgroup}
    working = {pid: user.command for pid, user in holders.items() if user.command not in _HOUSEKEEPING} | computing
    return [f"{command} (pid {pid})" for pid, command in working.items() if pid not in own]


def ask_permission(node: Node, options: Options) -> Permission:
    """Reads the node again, because a job may have started since the run began."""
    facts = Facts(node.shell.read([GPU_USERS, COMPUTE_APPS, UNITS]))
    units = facts[UNITS]
    replicas = tuple(
        n for n, unit in units.items() if n.startswith(UNIT_PREFIX) and unit.state not in ("inactive", "failed")
    )
    may_reboot = options.allow_reboot or node.context.cluster.spec.maintenance.reboot == "when-idle"

    if (work := other_work(facts)) and not options.allow_disruption:
        why = (
            f"other work is on the GPUs: {', '.join(work[:3])}. Wait for it, or pass {how_to_allow('allow_disruption')}"
        )
        return Permission(Disturbs.NOTHING, why, replicas)
    if replicas and not (may_reboot or options.allow_restart or options.allow_disruption):
        why = (
            f"the replica would have to stop. Pass {how_to_allow('allow_restart')}, or set "
            "`maintenance.reboot: when-idle`"
        )
        return Permission(Disturbs.NOTHING, why, replicas)
    why = f"reboots are not allowed. Pass {how_to_allow('allow_reboot')}, or set `maintenance.reboot: when-idle`"
    return Permission(Disturbs.REBOOT, "", replicas) if may_reboot else Permission(Disturbs.LINKS, why, replicas)

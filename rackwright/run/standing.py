"""Who is up across the cluster, and what may be taken down beside them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gevent.pool import Pool

from rackwright.checks.endpoint import listing_probe
from rackwright.errors import NodeError
from rackwright.facts.network import NETWORK, addresses_of
from rackwright.facts.probe import Facts, Probe, Unobserved
from rackwright.facts.serving import REPLICA_STATES, ROUTER_STATES
from rackwright.facts.software import UNITS
from rackwright.facts.system import MODULES
from rackwright.facts.upkeep import NEW, TURN, UNDONE, Undone
from rackwright.plan.cluster import Cluster
from rackwright.roles import ofed, subnet_manager
from rackwright.roles.context import Context
from rackwright.roles.front import PROXY, ROUTER_PREFIX
from rackwright.roles.replica import UNIT_PREFIX, replicas_of
from rackwright.run.session import Session

UNREACHABLE = "it can't be read"
IN_MAINTENANCE = "its maintenance"
"""What a node is left out for during its turn, in place of the checks that it failed."""
_READS_AT_ONCE = 32


@dataclass(frozen=True)
class Serves:
    """A replica that takes requests."""

    model: str
    title: str
    phase: str = "both"


@dataclass(frozen=True)
class Standing:
    down: str | None = None
    """Why it counts against `max_unavailable`."""
    ranks: Mapping[str, Serves] = field(default_factory=dict)
    """By unit."""
    front: bool = False
    holds_address: bool = False
    manager: bool = False
    """It runs a subnet manager, Rackwright's or the site's own."""
    undone: Undone | None = None

    @property
    def is_idle(self) -> bool:
        return not (self.ranks or self.front or self.manager)


Standings = Mapping[str, Standing]


def survey(session: Session, hosts: Iterable[str] | None = None) -> dict[str, Standing]:
    """Reads them afresh, inside --limit or not."""
    cluster = session.cluster
    names = [name for name in (cluster.machines if hosts is None else hosts) if name not in cluster.out_of_service]

    def look(name: str) -> Standing:
        plan = cluster.machines[name]
        probes: list[Probe[Any]] = [UNITS, MODULES, REPLICA_STATES, TURN, NEW, UNDONE]
        if cluster.is_front(plan):
            probes += [NETWORK, ROUTER_STATES, listing_probe(Context(cluster, plan, Facts({})))]
        try:
            return standing_of(Context(cluster, plan, Facts(session.node(name).shell.read(probes))))
        except (NodeError, Unobserved):
            return Standing(down=UNREACHABLE)

    return dict(zip(names, Pool(_READS_AT_ONCE).map(look, names), strict=True))


def serving_ranks(context: Context) -> dict[str, Serves]:
    states, ranks = context.facts[REPLICA_STATES], {}
    for name, unit in context.facts[UNITS].items():
        if (state := states.get(name)) and state["state"] == "serving":
            ranks[name] = Serves(state["model"], state["title"], state["phase"])
        elif not state and unit.active and name.startswith(UNIT_PREFIX):
            # One that an earlier release started has no supervisor.
            ranks[name] = Serves(name.removeprefix(UNIT_PREFIX), context.node.name)
    return ranks


def is_answering_front(context: Context) -> bool:
    return context.cluster.is_front(context.node) and context.facts.maybe(listing_probe(context)) == "200"


def standing_of(context: Context) -> Standing:
    cluster, facts, units = context.cluster, context.facts, context.facts[UNITS]
    ranks, is_front, modules = serving_ranks(context), cluster.is_front(context.node), facts[MODULES]
    front = is_answering_front(context) and _routes(context)
    holds_address = is_front and cluster.spec.endpoint.address in addresses_of(facts[NETWORK])
    whole = [one.unit for one in replicas_of(context) if not cluster.is_out(one.placed)]
    faults = {
        "its maintenance is unfinished": facts[TURN],
        "its driver is not loaded": modules["nvidia"].on_disk and not modules["nvidia"].loaded and not facts[NEW],
        "its replica doesn't serve": any(units[unit].enabled and unit not in ranks for unit in whole),
        "its front doesn't answer": is_front and units[PROXY].enabled and not units[PROXY].active,
    }
    # The fronts send nothing to a replica with a host that is out of service, or not yet back.
    unrouted = {one.unit for one in replicas_of(context) if not cluster.may_route_to(one.placed)}
    ranks = {unit: rank for unit, rank in ranks.items() if unit not in unrouted}
    down = next((fault for fault, holds in faults.items() if holds), None)
    manager = any(units[name].active for name in (subnet_manager.UNIT, *ofed.OPENSM_UNITS))
    return Standing(down, ranks, front, holds_address, manager, facts[UNDONE])


def _routes(context: Context) -> bool:
    """Each router has found the replicas that there are."""
    states = context.facts[ROUTER_STATES]
    for entry in context.cluster.routed:
        replicas = states.get(ROUTER_PREFIX + entry.name, {"replicas": {"": {"state": "unknown", "routed": False}}})
        seen = replicas["replicas"].values()
        if not any(one["routed"] for one in seen) and any(one["state"] in ("unknown", "serving") for one in seen):
            return False
    return True


def crews(cluster: Cluster) -> dict[str, tuple[str, ...]]:
    """For each host, those that share a replica with it, directly or not. They are down together."""
    joined: dict[str, tuple[str, ...]] = {name: (name,) for name in cluster.machines}
    for decided in cluster.lock.serving.values():
        for replica in decided.replicas:
            crew = tuple(sorted({member for host in replica.hosts for member in joined[host]}))
            joined |= dict.fromkeys(crew, crew)
    return joined


def served_models(standings: Standings, without: Collection[Serves] = ()) -> set[str]:
    phases: dict[str, set[str]] = {}
    for standing in standings.values():
        for rank in standing.ranks.values():
            if rank not in without:
                phases.setdefault(rank.model, set()).add(rank.phase)
    return {model for model, own in phases.items() if "both" in own or len(own) > 1}


def has_other_front(standings: Standings, host: str) -> bool:
    return any(standing.front for name, standing in standings.items() if name != host)


def has_other_manager(standings: Standings, host: str) -> bool:
    return any(standing.manager for name, standing in standings.items() if name != host)

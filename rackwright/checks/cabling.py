"""The fabric as a whole: who is cabled to what, what reaches what, and who manages it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from rackwright.checks.check import HEALTH, Checks, Finding, Verdict, judge, on_fabric, worst
from rackwright.checks.fabric import ping_probe, rail_partners, reach
from rackwright.checks.parts import rail_part
from rackwright.facts.adapters import RAIL_BONDS
from rackwright.facts.health import surveyors
from rackwright.facts.ib_fabric import IB_FABRIC, MANAGERS, ManagerRecord
from rackwright.facts.links import NEIGHBOURS
from rackwright.facts.probe import Probe, Unobserved
from rackwright.facts.rdma import MASTERS
from rackwright.hardware.cabling import Cable, Cabling, End, Flaw, RailName
from rackwright.hardware.rails import Rail
from rackwright.plan.cluster import Cluster
from rackwright.plan.nodes import NodePlan
from rackwright.roles import roce
from rackwright.roles.context import Context, interface_name, rdma_name

CHECKS = Checks()
SWAP = "Move the cables as the evidence says. Until then, those rails' traffic takes the long way over the spines."
UPLINK = "Check those cables and switch ports. `iblinkinfo -d` lists the ports that are down."
SLOW = "Clean and reseat the cable, then replace it. Routing doesn't know that it is slow, and keeps using it."
OVERSUBSCRIBED = "Add uplinks. If it is meant, say so with `fabric.oversubscription`."
# A management server or two on a leaf is no oversubscription worth the name.
_TOLERANCE = 1.1
_ROCE, _INFINIBAND = on_fabric("roce"), on_fabric("infiniband")
_LEAVES_ONLY = Verdict.NOT_APPLICABLE, "LLDP on the hosts doesn't show the links between switches"


def with_switches(cluster: Cluster, node: NodePlan) -> bool:
    return node.has_rdma and not node.fabric.back_to_back


def cabled_ports(context: Context) -> dict[RailName, Rail]:
    """Each cable's end, as a rail of its own. The second of rail 0's bond is `0b`."""
    return {
        f"{rail.index}b" if number else rail.index: replace(rail, nic=member, second=None)
        for rail in context.rails
        for number, member in enumerate(rail.members)
    }


def survey(nodes: Mapping[str, Context]) -> Cabling:
    """Every cable that the nodes know of, with each rail's marked as that."""
    first = next(iter(nodes.values()))
    # Any node's facts would do as the place to keep it. All of them together say whether it is still current.
    key = (
        survey,
        *(node.facts.readings.get(name) for node in nodes.values() for name in (NEIGHBOURS.name, IB_FABRIC.name)),
    )
    read = _from_lldp if first.node.fabric.kind == "roce" else _from_ibnetdiscover
    return first.facts.derived(key, lambda: Cabling(read(nodes)))


def _guid(node: Context, rail: Rail) -> str:
    return f"{node.port(rail).guid or 0:016x}"


def _rail_end(node: Context, index: RailName) -> End:
    return End(
        f"{node.node.name}/{index}", f"{node.node.name} {rail_part(node, cabled_ports(node)[index])}", "1", False
    )


def _from_lldp(nodes: Mapping[str, Context]) -> list[Cable]:
    heard = {}
    for name, node in nodes.items():
        with suppress(Unobserved):
            for index, rail in cabled_ports(node).items():
                if neighbour := node.facts[NEIGHBOURS].get(interface_name(rail)):
                    heard[name, index] = neighbour, node.port(node.rails[rail.index]).gbps
    # Switches that nobody has named all carry their maker's default.
    chassis = Counter(name for _, name in {(n.chassis, n.name) for n, _ in heard.values()})
    return [
        Cable(
            _rail_end(nodes[host], index),
            End(n.chassis, n.name if chassis[n.name] == 1 else f"{n.name} {n.chassis}", n.port, n.switch),
            gbps,
            host=host,
            rail=index,
        )
        for (host, index), (n, gbps) in heard.items()
    ]


def _from_ibnetdiscover(nodes: Mapping[str, Context]) -> list[Cable]:
    asked = surveyors(next(iter(nodes.values())).cluster)
    swept = [node for name, node in nodes.items() if name in asked or IB_FABRIC.name in node.facts.readings]
    if not swept:
        raise Unobserved("neither of the nodes that sweep the fabric could be read")
    fabrics = [fabric for node in swept if (fabric := node.facts.maybe(IB_FABRIC))] or [swept[0].facts[IB_FABRIC]]
    rails = {}
    for name, node in nodes.items():
        with suppress(Unobserved):
            rails.update({_guid(node, rail): (name, rail.index) for rail in node.rails})
    cables = []
    for cable in {(c.near.device, c.near.port): c for fabric in fabrics for c in fabric.cables}.values():
        host, index = rails.get(cable.near.device, (None, 0))
        if host:
            cables.append(replace(cable, near=_rail_end(nodes[host], index), host=host, rail=index))
        else:
            cables.append(replace(cable, host=None, rail=None))
    return cables


def cabling_of(context: Context) -> Cabling:
    cabling = context.across(survey)
    if context.node.name not in cabling.hosts:
        if context.node.fabric.kind == "roce":
            context.facts[NEIGHBOURS]
            raise Unobserved("no rail hears a neighbour. Turn LLDP on in the switches, or waive this")
        if not (cabling.cables and cabling.far_devices & {_guid(context, rail) for rail in context.rails}):
            raise Unobserved("the sweep of the fabric found none of this node's rails")
    return cabling


def weigh(flaws: Iterable[Flaw], otherwise: str) -> Finding:
    return worst(((Verdict.FAIL if flaw.certain else Verdict.WARN, flaw.text) for flaw in flaws), otherwise)


def _flaws_by_host(nodes: Mapping[str, Context], kind: str) -> dict[str, list[Flaw]]:
    cabling, suffered = survey(nodes), defaultdict(list)
    for flaw in getattr(cabling, kind):
        for host in cabling.hosts_behind(flaw):
            suffered[host].append(flaw)
    return suffered


def _own(context: Context, kind: str) -> list[Flaw]:
    return context.across(_flaws_by_host, kind).get(context.node.name, [])


def linked_ports(context: Context) -> dict[RailName, Rail]:
    down = {name for bond in context.facts[RAIL_BONDS].values() for name in bond.down} if context.node.is_bonded else ()
    return {
        index: rail
        for index, rail in cabled_ports(context).items()
        if context.port(context.rails[rail.index]).physical_state == "LinkUp" and rail.interface not in down
    }


def was_swept(context: Context) -> bool:
    """Every rail that has a link is among the cables that are known."""
    try:
        return linked_ports(context).keys() <= cabling_of(context).by_host.get(context.node.name, {}).keys()
    except Unobserved:
        return False


@CHECKS.add(HEALTH, "Turn LLDP on for those switch ports.", _ROCE, settles=True)
def lldp_neighbours(context: Context) -> Finding:
    """Every rail whose link is up hears its switch, or back to back the other node, by LLDP."""
    heard = context.facts[NEIGHBOURS]
    if not (linked := linked_ports(context)):
        raise Unobserved("no rail has a link")
    silent = [str(index) for index, rail in linked.items() if interface_name(rail) not in heard]
    ports = (f"{n.name} {n.port}" for rail in linked.values() if (n := heard.get(interface_name(rail))))
    return (Verdict.WARN, f"rails {', '.join(silent)} hear nothing") if silent else (Verdict.PASS, ", ".join(ports))


@CHECKS.add(HEALTH, SWAP, with_switches, settles=True)
def cabling_rails(context: Context) -> Finding:
    """Each rail goes to the same leaf as that rail of the neighbouring nodes. Two crossed cables fail."""
    cabling = cabling_of(context)
    if len(cabling.leaves) < 2:
        return Verdict.NOT_APPLICABLE, "with one switch or none, any port is as good as another"
    if len(cabling.by_host) < 2:
        if context.lacks_peers:
            raise Unobserved("no other node could be read")
        return Verdict.NOT_APPLICABLE, "no other node's cables are known, to compare with"
    return weigh(_own(context, "misplaced"), f"like the others' on {len(cabling.leaves)} leaves")


def _between_switches(context: Context, flaws: str, otherwise: str) -> Finding:
    if context.node.fabric.kind == "roce":
        return _LEAVES_ONLY
    cabling = cabling_of(context)
    if not cabling.uplinks:
        return Verdict.NOT_APPLICABLE, "no cable joins two switches"
    return weigh(_own(context, flaws), otherwise)


@CHECKS.add(HEALTH, UPLINK, with_switches)
def cabling_uplinks(context: Context) -> Finding:
    """Each of the node's leaves has as many cables to each spine as most leaves have."""
    return _between_switches(context, "missing_uplinks", "its leaves have all of their uplinks")


@CHECKS.add(HEALTH, SLOW, with_switches)
def cabling_speed(context: Context) -> Finding:
    """No uplink of the node's leaves is slower than the others."""
    return _between_switches(context, "slow_uplinks", "its leaves' uplinks all run at one rate")


def weigh_ratios(cabling: Cabling, ratios: Mapping[str, float], allowed: float) -> Finding:
    if not ratios:
        return Verdict.NOT_APPLICABLE, "no traffic has to leave a leaf"
    over = (
        f"{cabling.names[leaf]} is oversubscribed {ratio:.1f} to 1"
        for leaf, ratio in ratios.items()
        if ratio > allowed * _TOLERANCE
    )
    return judge(over, f"at most {max(ratios.values()):.2f} to 1", Verdict.WARN)


@CHECKS.add(HEALTH, OVERSUBSCRIBED, with_switches)
def oversubscription(context: Context) -> Finding:
    """The node's leaves can carry up what their hosts can send. On Ethernet, the free ports tell."""
    fabric = context.node.fabric
    if fabric.kind == "roce" and not fabric.switch:
        return Verdict.NOT_APPLICABLE, "`fabric.switch` doesn't say how many ports a leaf has"
    cabling = cabling_of(context)
    own = cabling.leaves_of(context.node.name)
    ratios = {leaf: cabling.oversubscription[leaf] for leaf in own if leaf in cabling.oversubscription}
    if fabric.kind == "roce" and fabric.switch and len(cabling.leaves) > 1 and fabric.cross_rail != "none":
        whole = fabric.switch.ports * fabric.switch.gbps
        used = {leaf: cabling.downlink_gbps[leaf] for leaf in own}
        ratios = {leaf: gbps / max(whole - gbps, fabric.switch.gbps) for leaf, gbps in used.items()}
    return weigh_ratios(cabling, ratios, fabric.oversubscription)


def _across(context: Context) -> Probe[dict[str, tuple[int, str]]]:
    """From each rail to those on both sides, so that a rail which is cut off is told from its neighbours."""
    rails, partners = roce.roce_rails(context), rail_partners(context)
    pairs = [
        (rail.address.ip, target)
        for rail in rails
        for step in {1, len(rails) - 1} - {0, len(rails)}
        for target in partners[(rail.index + step) % len(rails)][:1]
    ]
    return ping_probe("ping-across", context, pairs)


@CHECKS.add(
    "fabric",
    "Check the uplinks, VLANs or routes between the leaves. If rails are meant to be apart, set `cross_rail: none`.",
    lambda cluster, node: node.fabric.kind == "roce" and node.fabric.cross_rail != "none" and node.rail_count > 1,
    probe=_across,
    settles=True,
)
def rail_cross_reach(context: Context) -> Finding:
    """A packet of the full MTU gets from each rail to another rail of another node."""
    return reach(context, _across(context), "another rail")


def _gateways(context: Context) -> Probe[dict[str, tuple[int, str]]]:
    # Routers often don't answer a jumbo ping themselves, so this one is small.
    pairs = [(rail.address.ip, rail.gateway) for rail in roce.roce_rails(context)]
    return ping_probe("ping-gateways", context, pairs, size=56)


@CHECKS.add(
    "fabric",
    "Give each rail's VLAN its gateway on the switch: the last address of the rail's subnet.",
    lambda cluster, node: node.fabric.kind == "roce" and node.fabric.cross_rail == "routed",
    probe=_gateways,
    settles=True,
)
def roce_gateway(context: Context) -> Finding:
    """Where rails are routed, each one's gateway answers."""
    answers = context.facts[_gateways(context)]
    if not answers:
        raise Unobserved("no rail has an address")
    silent = (f"{pair.partition(',')[2]} doesn't answer" for pair, (status, _) in answers.items() if status)
    return judge(silent, f"{len(answers)} gateways answer")


def _managers(context: Context) -> list[list[ManagerRecord]]:
    """What the master of each rail's subnet knows."""
    known = context.facts[MANAGERS]
    answers = [known[rdma_name(rail)] for rail in context.rails if known.get(rdma_name(rail))]
    if not answers:
        raise Unobserved("no subnet manager answers saquery")
    return answers


def _masters_followed(nodes: Mapping[str, Context]) -> dict[int, Counter[int]]:
    """For each rail, how many nodes follow each master."""
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    for node in nodes.values():
        with suppress(Unobserved):
            for rail in node.rails:
                if master := node.facts[MASTERS].get(rdma_name(rail)):
                    votes[rail.index][master.guid] += 1
    return votes


@CHECKS.add(
    HEALTH,
    "Stop the extra subnet manager. If no cable joins the parts of the fabric, join them.",
    _INFINIBAND,
    settles=True,
)
def single_master(context: Context) -> Finding:
    """A rail has exactly one master subnet manager, the same for every node."""
    for records in _managers(context):
        if len(masters := [f"{record.guid:#x}" for record in records if record.master]) != 1:
            return Verdict.FAIL, f"{len(masters)} masters: {', '.join(masters)}"
    votes, faults = context.across(_masters_followed), []
    for rail in context.rails:
        own = context.facts[MASTERS].get(rdma_name(rail))
        for guid, count in votes[rail.index].items() if own else ():
            if own and guid != own.guid and count >= votes[rail.index][own.guid]:
                faults.append(f"rail {rail.index} follows {own.guid:#x} here, and {guid:#x} on {count} other nodes")
    return judge(faults, "one master")


@CHECKS.add(
    HEALTH,
    "Start a second subnet manager on another node or switch. Without a master, a link that drops stays down.",
    lambda cluster, node: node.fabric.kind == "infiniband" and cluster.others(node.name, most=1),
    settles=True,
)
def standby_manager(context: Context) -> Finding:
    """A standby subnet manager is ready to take over."""
    standbys = [[f"{record.guid:#x}" for record in records if record.standby] for records in _managers(context)]
    return (Verdict.PASS, f"{', '.join(standbys[0])} stands by") if all(standbys) else (Verdict.WARN, "there is none")

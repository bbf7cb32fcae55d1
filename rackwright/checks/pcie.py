"""The way between a GPU and its adapter: links, their errors, the IOMMU and placement."""

from collections.abc import Sequence

from rackwright.checks.check import HEALTH, Checks, Finding, Verdict, by_count, judge, with_rdma, worst
from rackwright.checks.parts import named_cards, rail_part
from rackwright.checks.system import REBOOT
from rackwright.facts.gpu_report import REPORT
from rackwright.facts.numa import NODES
from rackwright.facts.pci import TREE
from rackwright.facts.pcie import PCIE, READ_REQUESTS
from rackwright.facts.probe import Unobserved
from rackwright.hardware.pci import PciDevice
from rackwright.hardware.pcie import Hop, hops
from rackwright.roles.context import Context

CHECKS = Checks()
RESEAT = "Power off, and reseat the card and its riser. If it stays, try the card in another slot, and check the BIOS."
_IN_A_GUEST = Verdict.NOT_APPLICABLE, "a virtual machine can't see the real PCIe tree"


def _paths(context: Context, cards: Sequence[PciDevice]) -> dict[str, list[Hop]]:
    paths = {card.address: hops(card, context.facts[PCIE].ports) for card in cards}
    if unread := [address for address, path in paths.items() if not path or path[0].lower != address]:
        raise Unobserved(f"the kernel reports no link for {unread[0]}")
    if not paths:
        raise Unobserved("there is no such card on the bus")
    return paths


def _own_links(context: Context, cards: Sequence[PciDevice], resting: Sequence[str], asleep: Sequence[str]) -> Finding:
    """`resting` cards may have lowered their speed, and those `asleep` their width too."""
    links = {address: path[0] for address, path in _paths(context, cards).items()}
    names, best = named_cards(context), max((hop.possible for hop in links.values()), key=lambda link: link.gbps)

    def fault(address: str, hop: Hop) -> Finding | None:
        if (hop.narrow and address not in asleep) or (hop.slow and address not in resting):
            return Verdict.FAIL, f"{names[address]}: {hop.now}, where both ends can do {hop.possible}"
        card = context.facts[PCIE].ports[address].most
        if hop.possible.width < card.width or hop.possible.gbps < best.gbps:
            return Verdict.WARN, f"{names[address]}: its slot allows only {hop.possible}, and the card can do {card}"
        return None

    seen = sorted({f"{hop.now}{' while idle' if hop.now != hop.possible else ''}" for hop in links.values()})
    return worst((fault(address, hop) for address, hop in links.items()), f"{len(links)} cards: {', '.join(seen)}")


@CHECKS.add(HEALTH, RESEAT)
def gpu_pcie_link(context: Context) -> Finding:
    """Each GPU's link is as wide as both ends allow, and as fast while the GPU is busy."""
    if context.system.virtual_machine:
        return _IN_A_GUEST
    gpus, report = context.facts[TREE].gpus, context.facts.maybe(REPORT)
    states = report.gpus if report else []
    busy = [gpu.address for gpu in states if gpu.busy]
    asleep = [gpu.address for gpu in states if gpu.asleep]
    return _own_links(context, gpus, [gpu.address for gpu in gpus if gpu.address not in busy], asleep)


@CHECKS.add(HEALTH, RESEAT, with_rdma)
def nic_pcie_link(context: Context) -> Finding:
    """Each rail adapter's link is as wide and as fast as both ends allow."""
    if context.system.virtual_machine:
        return _IN_A_GUEST
    return _own_links(context, [rail.nic for rail in context.rails], (), ())


@CHECKS.add(HEALTH, "Power off, and reseat the cable or riser between the CPU and that PCIe switch.")
def pcie_path(context: Context) -> Finding:
    """So is every link above them, up to the CPU."""
    if context.system.virtual_machine:
        return _IN_A_GUEST
    behind: dict[Hop, list[str]] = {}
    names = named_cards(context)
    for address, path in _paths(context, [*context.facts[TREE].gpus, *(rail.nic for rail in context.rails)]).items():
        for hop in path[1:]:
            behind.setdefault(hop, []).append(names[address])
    faults = (
        f"the link from {hop.upper} to {hop.lower} is {hop.now} of {hop.possible}, and slows {' and '.join(cards)}"
        for hop, cards in behind.items()
        if hop.narrow or hop.slow
    )
    return (
        judge(faults, f"{len(behind)} links are at full speed")
        if behind
        else (Verdict.NOT_APPLICABLE, "no PCIe switch")
    )


@CHECKS.add(HEALTH, RESEAT)
def pcie_errors(context: Context) -> Finding:
    """No port on the way to a GPU or a rail has counted a fatal error, 10 non-fatal ones or 1,000 corrected ones."""
    errors, tree, found = context.facts[PCIE].errors, context.facts[TREE], []
    counted = 0
    for address, name in named_cards(context).items():
        card = tree.get(address)
        for port in (address, *(card.bridges if card else ())):
            counts, where = errors.get(port, {}), name if port == address else f"{port}, above {name}"
            counted += bool(counts)
            found += [
                by_count(counts.get(kind, 0), warn_at, fail_at, f"{where}: {counts.get(kind)} {title} errors")
                for kind, title, warn_at, fail_at in (
                    ("FATAL", "fatal", 1, 1),
                    ("NONFATAL", "non-fatal", 10, 1000),
                    ("COR", "corrected", 1000, 100_000),
                )
            ]
    return worst(found, "none to speak of") if counted else (Verdict.NOT_APPLICABLE, "the firmware keeps these counts")


@CHECKS.add(HEALTH, REBOOT, lambda cluster, node: node.settings.tuning.iommu == "passthrough")
def iommu(context: Context) -> Finding:
    """The IOMMU doesn't translate the traffic of GPUs and rails."""
    if context.system.virtual_machine:
        return _IN_A_GUEST
    domains = context.facts[PCIE].iommu_domains
    translated = [name for address, name in named_cards(context).items() if domains.get(address, "").startswith("DMA")]
    if translated:
        return Verdict.FAIL, f"it translates for {len(translated)} cards, such as {translated[0]}"
    return Verdict.PASS, "in pass-through mode" if domains else "off"


@CHECKS.add(
    HEALTH, "Raise it in the BIOS, or until the next boot with `setpci -s ADDRESS CAP_EXP+08.w=5000:7000`.", with_rdma
)
def max_read_request(context: Context) -> Finding:
    """Each rail adapter may read at least 512 bytes in one request, PCIe's default. Tuned servers have 4,096."""
    if context.system.virtual_machine:
        return _IN_A_GUEST
    sizes = {rail: context.facts[READ_REQUESTS].get(rail.nic.address, 0) for rail in context.rails}
    if not sizes or not all(sizes.values()):
        raise Unobserved("setpci did not answer for every rail")
    small = (f"{rail_part(context, rail)}: {size} bytes" for rail, size in sizes.items() if size < 512)
    return judge(small, f"at least {min(sizes.values())} bytes", Verdict.WARN)


@CHECKS.add(HEALTH, "Turn node interleaving off in the BIOS, or update it. In a guest, pass the host's layout through.")
def numa_placement(context: Context) -> Finding:
    """On a server with several NUMA nodes, the firmware says which one each GPU and rail is on."""
    nodes, tree = context.facts[NODES], context.facts[TREE]
    if len(nodes) < 2:
        return Verdict.NOT_APPLICABLE, "the server has one NUMA node"
    cards = {name: tree.get(address) for address, name in named_cards(context).items()}
    unplaced = (f"{name} is on no NUMA node" for name, card in cards.items() if card and card.numa_node is None)
    return judge(unplaced, f"{len(cards)} cards on {len(nodes)} nodes", Verdict.WARN)


@CHECKS.add(HEALTH, "Move the adapter to a slot on its GPU's PCIe switch, or at least on the same CPU.", with_rdma)
def gpu_nic_distance(context: Context) -> Finding:
    """Each rail shares a PCIe switch with its GPU wherever the other rails do, and never crosses NUMA nodes."""
    if not context.rails:
        raise Unobserved("no rail adapter was found")
    beside = [rail for rail in context.rails if rail.nic.shared_bridges(rail.gpus[0])]
    faults = []
    for rail in context.rails:
        gpu = rail.gpus[0]
        if None not in (gpu.numa_node, rail.nic.numa_node) and gpu.numa_node != rail.nic.numa_node:
            faults.append(f"{rail_part(context, rail)} is on another NUMA node than GPU {gpu.address}")
        elif beside and rail not in beside:
            faults.append(f"{rail_part(context, rail)} reaches GPU {gpu.address} through the CPU")
    return judge(
        faults, f"{len(beside)} of {len(context.rails)} rails share a PCIe switch with their GPU", Verdict.WARN
    )

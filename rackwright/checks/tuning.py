"""The effects of the affinity and NCCL roles."""

from rackwright.checks.check import Checks, Finding, Verdict, each_rail, expect, judge, with_rdma
from rackwright.facts.nccl import NCCL_SETTINGS, selects
from rackwright.facts.network import NETWORK
from rackwright.facts.numa import CPU_SETTINGS, IRQS, NODES
from rackwright.facts.probe import Unobserved
from rackwright.facts.rdma import DEVICES
from rackwright.hardware.cpus import format_cpu_list
from rackwright.hardware.rails import Rail
from rackwright.roles.affinity import IRQBALANCE_BAN
from rackwright.roles.context import Context, rdma_name

CHECKS = Checks()


@CHECKS.add("affinity", applies=with_rdma)
def irq_affinity(context: Context) -> Finding:
    """Every rail's interrupts are on its own NUMA node."""

    def fault(rail: Rail) -> str | None:
        irqs = context.facts[IRQS].get(rail.nic.address)
        if not irqs:
            raise Unobserved(f"{rail.nic.address} has no interrupt that can be read")
        node = rail.nic.numa_node
        own = set(rail.nic.local_cpus if node is None else context.facts[NODES].get(node, ()))
        stray = [f"IRQ {irq} on CPUs {format_cpu_list(cpus)}" for irq, cpus in irqs.items() if not own.issuperset(cpus)]
        return f"{len(stray)} off NUMA node {node}, such as {stray[0]}" if stray else None

    return each_rail(context, fault, "all on their own NUMA node")


@CHECKS.add("affinity", applies=with_rdma)
def irqbalance(context: Context) -> Finding:
    """irqbalance leaves the rails' interrupts alone."""
    arguments = context.facts[CPU_SETTINGS].irqbalance_arguments
    if arguments is None:
        return Verdict.PASS, "not running"
    return expect(IRQBALANCE_BAN in arguments, f"runs as {' '.join(arguments)}")


@CHECKS.add("affinity", applies=lambda cluster, node: node.settings.tuning.governor == "performance")
def cpu_governor(context: Context) -> Finding:
    """Every CPU uses the performance governor."""
    governors = context.facts[CPU_SETTINGS].governors
    if not governors:
        return Verdict.NOT_APPLICABLE, "the kernel has no control of the frequency"
    return expect(governors == ("performance",), " ".join(governors))


@CHECKS.add("affinity")
def numa_balancing(context: Context) -> Finding:
    """Automatic NUMA balancing is off."""
    value = context.facts[CPU_SETTINGS].numa_balancing
    if value is None:
        return Verdict.NOT_APPLICABLE, "this kernel doesn't have it"
    return expect(value == "0", f"kernel.numa_balancing is {value}")


@CHECKS.add("nccl", applies=with_rdma)
def nccl_hcas(context: Context) -> Finding:
    """Read as NCCL reads it, NCCL_IB_HCA selects the rails and nothing else."""
    value = context.facts[NCCL_SETTINGS].get("NCCL_IB_HCA", "")
    chosen = {device for device in context.facts[DEVICES] if selects(value, device)}
    rails = {rdma_name(rail) for rail in context.rails}
    faults = [
        f"takes {' '.join(sorted(chosen - rails))}, which are not rails" if chosen - rails else None,
        f"leaves out {' '.join(sorted(rails - chosen))}" if rails - chosen else None,
    ]
    return judge(faults, value)


@CHECKS.add("nccl")
def nccl_settings(context: Context) -> Finding:
    """NCCL's bootstrap interface exists, RoCE has its traffic class, and nothing harmful is set."""
    found, node = context.facts[NCCL_SETTINGS], context.node
    bootstrap = found.get("NCCL_SOCKET_IFNAME")
    faults = []
    if not bootstrap or not any(selects(bootstrap, name) for name in context.facts[NETWORK].interfaces):
        faults.append(f"NCCL_SOCKET_IFNAME is {bootstrap or 'unset'}, which selects no interface")
    if node.fabric.kind == "roce" and found.get("NCCL_IB_TC") != str(node.fabric.traffic_class):
        faults.append(f"NCCL_IB_TC is {found.get('NCCL_IB_TC', 'unset')}, so traffic misses the lossless class")
    for name in ("NCCL_IB_GID_INDEX", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_ALGO", "NCCL_PROTO"):
        if name in found and name not in node.settings.nccl.settings:
            faults.append(f"{name} is set, and the spec doesn't ask for it")
    return judge(faults, " ".join(f"{name}={value}" for name, value in found.items() if name != "NCCL_IB_HCA"))

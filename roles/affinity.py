"""Each rail's interrupts on its own NUMA node, irqbalance off them, the governor and NUMA balancing."""

from collections.abc import Iterator

from rackwright.facts.numa import CPU_SETTINGS, IRQS, UNMOVABLE_IRQS
from rackwright.facts.probe import Facts
from rackwright.hardware.rails import Rail
from rackwright.roles import ofed
from rackwright.roles.context import Context
from rackwright.roles.templating import SCRIPTS, boot_script, drop_in, lines_file, render
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.settings import Setting, sysctl

IRQBALANCE_BAN = "--banmod=mlx5"


def declare(context: Context) -> Iterator[Resource]:
    rails = [rail for rail in context.rails if rail.nic.local_cpus]
    governor = context.node.settings.tuning.governor == "performance"
    reason = "page migration stalls GPU and RDMA transfers"
    yield lines_file("/etc/sysctl.d/90-rackwright.conf", ["kernel.numa_balancing = 0"], reason)
    if rails:
        yield from _irqbalance()
    script = render("affinity/affinity.sh", rails=rails, governor=governor, unmovable=UNMOVABLE_IRQS)
    # mlx5 creates most interrupts only when an interface comes up.
    yield from boot_script("affinity", script, "IRQ affinity and the CPU governor", after="rackwright-roce.service")
    yield sysctl("kernel.numa_balancing", "0", lambda facts: facts[CPU_SETTINGS].numa_balancing or "0", reason)
    if governor:
        yield Setting(
            name="CPU governor",
            read=lambda facts: " ".join(facts[CPU_SETTINGS].governors) or "performance",
            wanted="performance",
            command=f"{SCRIPTS}/affinity governor",
            reason="a CPU that has to speed up first delays every kernel launch",
        )
    for rail in rails:
        yield _interrupts(context, rail)


def _irqbalance() -> Iterator[Resource]:
    reason = "irqbalance would move the rails' interrupts"
    yield drop_in("irqbalance", render("affinity/irqbalance.conf", ban=IRQBALANCE_BAN), reason)

    def read(facts: Facts) -> str:
        arguments = facts[CPU_SETTINGS].irqbalance_arguments
        return "off the rails" if arguments is None or IRQBALANCE_BAN in arguments else "moving every interrupt"

    command = "systemctl try-restart irqbalance"
    yield Setting(
        name="irqbalance",
        read=read,
        wanted="off the rails",
        command=command,
        reason=reason,
        disturbs=Disturbs.CONTAINERS,
    )


def _interrupts(context: Context, rail: Rail) -> Setting:
    local = rail.nic.local_cpus

    def read(facts: Facts) -> str:
        irqs = facts[IRQS].get(rail.nic.address, {})
        moved = sum(cpus != (local[irq % len(local)],) for irq, cpus in irqs.items())
        return f"{moved} of {len(irqs)} elsewhere" if moved else "pinned"

    return Setting(
        name=f"rail {rail.index} interrupts",
        read=read,
        wanted="pinned",
        command=f"{SCRIPTS}/affinity irqs {rail.index}",
        reason="an interrupt on the other socket crosses the link between the CPUs",
        waits_for=ofed.not_running(context) or (None if rail.nic.rdma_device else "the RDMA stack to be running"),
    )

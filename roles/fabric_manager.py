"""The fabric manager, on servers with NVSwitches, at exactly the driver's version."""

from collections.abc import Iterator

from rackwright.facts.gpu import FABRIC_MANAGER, FABRIC_MANAGER_STARTS
from rackwright.facts.probe import Facts
from rackwright.facts.software import UNITS
from rackwright.plan.software import fabric_manager_package
from rackwright.roles import driver
from rackwright.roles.context import Context
from rackwright.roles.templating import drop_in, render, text
from rackwright.state.packages import Package
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.settings import Setting
from rackwright.state.units import Unit, restart_command

UNIT = "nvidia-fabricmanager"


def state(context: Context) -> str:
    facts: Facts = context.facts
    if not facts[UNITS][UNIT].active:
        return "stopped"
    if context.node.gpu.registers_with_fabric and facts[FABRIC_MANAGER].starts > 1:
        return "restarted without a GPU reset"
    return "running"


def declare(context: Context) -> Iterator[Resource]:
    if not context.node.server.nvswitches:
        return
    reason = "without it CUDA fails with error 802 on a server with NVSwitches"
    name = fabric_manager_package(context.driver, context.system.os)
    yield drop_in(
        UNIT, render("fabric_manager/count-starts.conf", starts=FABRIC_MANAGER_STARTS), "notice a lone restart"
    )
    yield Package(
        name=name,
        version=driver.family(context).get(name),
        reason=reason,
        disturbs=Disturbs.GPUS if driver.is_installed(context) else Disturbs.REBOOT,
    )
    yield Unit(name=UNIT, reason=reason)
    yield Setting(
        name=f"service {UNIT}",
        read=lambda _: state(context),
        wanted="running",
        command=text(
            "fabric_manager/reset-and-start.sh",
            starts=FABRIC_MANAGER_STARTS,
            start=restart_command(UNIT, only_if_down=True),
        ),
        limit=900,
        reason="a new fabric manager knows nothing of the GPUs until they are reset",
        disturbs=Disturbs.GPUS,
        waits_for=driver.not_running(context),
    )

"""What should be true of a node. A role is a pure function from a Context to resources."""

from collections.abc import Callable, Iterable

from rackwright.roles import (
    affinity,
    base,
    driver,
    fabric,
    fabric_manager,
    gpudirect,
    nccl,
    ofed,
    runtime,
    subnet_manager,
)
from rackwright.roles.context import Context
from rackwright.state.resource import Resource

Role = Callable[[Context], Iterable[Resource]]

# What the one reboot of a first install brings into effect, in order.
BEFORE_FIRST_BOOT: dict[str, Role] = {
    "base": base.declare,
    "ofed": ofed.declare,
    "driver": driver.declare,
    "fabric-manager": fabric_manager.declare,
    "gpudirect": gpudirect.declare,
    "fabric": fabric.declare,
    "affinity": affinity.declare,
    "nccl": nccl.declare,
}
AFTER_FIRST_BOOT: dict[str, Role] = {"subnet-manager": subnet_manager.declare, "runtime": runtime.declare}
ROLES = BEFORE_FIRST_BOOT | AFTER_FIRST_BOOT

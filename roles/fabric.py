"""The rails' link type in firmware, and then RoCE. The subnet manager is a role of its own."""

from collections.abc import Iterator

from rackwright.facts.nic import FIRMWARE_TOOL, LINK_TYPES
from rackwright.facts.probe import Facts, Unobserved
from rackwright.hardware.rails import Rail
from rackwright.roles import ofed, roce
from rackwright.roles.context import Context
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.settings import Setting, after_reboot

LINK_LAYERS = {"roce": "Ethernet", "infiniband": "InfiniBand"}
_FIRMWARE_VALUES = {"InfiniBand": 1, "Ethernet": 2}
POWER_CYCLE = "This firmware loads the setting only from cold. Power-cycle the server, then run again."


def link_layer(context: Context, rail: Rail) -> str:
    try:
        return context.port(rail).link_layer
    except Unobserved:
        setting = context.facts[LINK_TYPES].get(rail.nic.address, "")
        if isinstance(setting, str) or not setting.current:
            raise
        return _layer_of(setting.current)


def _layer_of(firmware_value: str) -> str:
    return next((layer for layer, n in _FIRMWARE_VALUES.items() if firmware_value.endswith(f"({n})")), firmware_value)


def not_ready(context: Context, rail: Rail) -> str | None:
    """What a rail waits for before anything can be set on it."""
    wanted = LINK_LAYERS[context.node.fabric.kind]
    try:
        return ofed.not_running(context) if context.port(rail).link_layer == wanted else f"the port to be {wanted}"
    except Unobserved:
        return "the RDMA stack to be running"


def declare(context: Context) -> Iterator[Resource]:
    for rail in context.rails:
        yield from _link_type(context, rail)
    if context.node.fabric.kind == "roce":
        yield from roce.declare(context, {rail.index: not_ready(context, rail) for rail in context.rails})


def _link_type(context: Context, rail: Rail) -> Iterator[Resource]:
    wanted = LINK_LAYERS[context.node.fabric.kind]
    reason = f"the fabric is {context.node.fabric.kind}"

    def at_next_boot(facts: Facts) -> str:
        setting = facts[LINK_TYPES].get(rail.nic.address, "no answer")
        if not isinstance(setting, str):
            return _layer_of(setting.next_boot)
        # Cards that are made for one link type have no such setting, and a guest can't read it.
        if link_layer(context, rail) == wanted:
            return wanted
        raise Unobserved(f"a card whose link type can be set. The tool says: {setting}")

    yield Setting(
        name=f"rail {rail.index} firmware link type",
        read=at_next_boot,
        wanted=wanted,
        # A single -y. A second one would let the tool reboot the node.
        command=f"{FIRMWARE_TOOL} -d {rail.nic.address} -y set LINK_TYPE_P1={_FIRMWARE_VALUES[wanted]}",
        reason=reason,
        disturbs=Disturbs.REBOOT,
    )
    yield after_reboot(f"rail {rail.index} link type", lambda _: link_layer(context, rail), wanted, reason, POWER_CYCLE)

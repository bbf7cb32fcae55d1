"""/etc/nccl.conf, from the rail map."""

from collections.abc import Iterator

from rackwright.facts.network import NETWORK
from rackwright.roles.context import Context
from rackwright.roles.templating import boot_script, render
from rackwright.state.files import File
from rackwright.state.resource import Resource

PATH = "/etc/nccl.conf"


def _settings(context: Context) -> dict[str, str]:
    fabric, settings = context.node.fabric, {}
    if entrances := context.facts[NETWORK].entrances:
        settings["NCCL_SOCKET_IFNAME"] = f"={entrances[0]}"
    if context.node.has_rdma:
        # Without the leading "=", mlx5_1 would take mlx5_10 as well.
        settings["NCCL_IB_HCA"] = "=" + ",".join(f"{rail.nic.rdma_device}:1" for rail in context.rails)
    else:
        # Otherwise NCCL tries RoCE on any ConnectX card that it finds.
        settings["NCCL_NET"] = "Socket"
    if fabric.kind == "roce":
        # No NCCL_IB_GID_INDEX: indexes move, and NCCL 2.21 and later pick the GID in this range.
        settings |= {"NCCL_IB_TC": str(fabric.traffic_class), "NCCL_IB_ADDR_RANGE": str(fabric.subnet)}
        if fabric.cross_rail == "none":
            settings["NCCL_CROSS_NIC"] = "0"
    return settings | context.node.settings.nccl.settings


def configuration(context: Context) -> File:
    named = all(rail.nic.rdma_device for rail in context.rails)
    return File(
        path=PATH,
        content=render("nccl/nccl.conf", settings=_settings(context)),
        reason="NCCL must use the rails and nothing else",
        waits_for=None if named else "the rails to have RDMA devices",
    )


def declare(context: Context) -> Iterator[Resource]:
    yield configuration(context)
    if context.rails:
        script = render("nccl/nccl-hcas.sh", nics=[rail.nic.address for rail in context.rails], path=PATH)
        yield from boot_script("nccl", script, "the rails' names in nccl.conf")

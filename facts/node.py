"""Everything that one bulk read asks a node."""

from typing import Any

from rackwright.facts import gpu, nccl, network, nic, numa, pci, rdma, software, system
from rackwright.facts.probe import Probe

_EVERY_NODE: tuple[Probe[Any], ...] = (
    *(system.SYSTEM, system.MODULES, system.DKMS, system.REBOOT_RECORD),
    *(
        software.PACKAGES,
        software.UNITS,
        software.APT_SOURCES,
        software.ACCOUNTS,
        software.MEMLOCK,
        software.CLOCK,
        software.EARLIER_TIME_SERVERS,
    ),
    *(pci.TREE, pci.ACS, network.NETWORK, network.INTERFACE_SETTINGS),
    *(gpu.GPUS, gpu.FABRIC, gpu.NVLINKS, gpu.TOPOLOGY, gpu.FABRIC_MANAGER, gpu.GPU_USERS),
    *(numa.NODES, numa.CPU_SETTINGS, nccl.NCCL_SETTINGS),
)
_RDMA: tuple[Probe[Any], ...] = (
    system.STALE_INITRAMFS,
    rdma.DEVICES,
    rdma.IBSTAT,
    rdma.OFED_RELEASE,
    nic.LINK_TYPES,
    numa.IRQS,
)

NODE_PROBES: dict[str, tuple[Probe[Any], ...]] = {
    "ethernet": _EVERY_NODE,
    "roce": (*_EVERY_NODE, *_RDMA, nic.QOS, nic.CONGESTION),
    "infiniband": (*_EVERY_NODE, *_RDMA, rdma.MASTERS, rdma.OWN_MANAGERS),
}

"""The facts as pyinfra facts, for `host.get_fact(...)` and `pyinfra INVENTORY fact rackwright.facts.host.Gpus`.

Each gives plain JSON data, or {"unknown": reason} when it could not be observed.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python
from pyinfra.api import FactBase

from rackwright.facts import gpu, network, numa, pci, rdma, system
from rackwright.facts.probe import Facts, Probe, Unobserved, bulk_script, parse_bulk
from rackwright.hardware.rails import rail_map


class _ProbeFact(FactBase[Any]):
    abstract = True
    probes: ClassVar[tuple[Probe[Any], ...]]

    def command(self) -> str:
        return bulk_script(self.probes)

    @staticmethod
    def default() -> Any:
        return {"unknown": "the node gave no answer"}

    def process(self, output: Iterable[str]) -> Any:
        try:
            return to_jsonable_python(self.value(Facts(parse_bulk("\n".join(output)))))
        except Unobserved as reason:
            return {"unknown": str(reason)}

    def value(self, facts: Facts) -> Any:
        return facts[self.probes[0]]


class OperatingSystem(_ProbeFact):
    """The OS, the kernel and its arguments."""

    probes = (system.SYSTEM,)


class PciDevices(_ProbeFact):
    """Every PCI device, with the bridges above it."""

    probes = (pci.TREE,)

    def value(self, facts: Facts) -> Any:
        return list(facts[pci.TREE])


class NvSwitches(_ProbeFact):
    """The PCI address of each NVSwitch."""

    probes = (pci.TREE,)

    def value(self, facts: Facts) -> Any:
        return [switch.address for switch in facts[pci.TREE].nvswitches]


class Rails(_ProbeFact):
    """The GPU-to-NIC rail map. It needs no driver."""

    probes = (pci.TREE, network.NETWORK)

    def value(self, facts: Facts) -> Any:
        return [
            {"nic": rail.nic.address, "rdma_device": rail.nic.rdma_device, "gpus": [g.address for g in rail.gpus]}
            for rail in rail_map(facts[pci.TREE], management_interfaces=facts[network.NETWORK].management)
        ]


class Gpus(_ProbeFact):
    """The GPUs that the driver sees."""

    probes = (gpu.GPUS,)


class NvLinks(_ProbeFact):
    """The speed of each active NVLink, by GPU index."""

    probes = (gpu.NVLINKS,)


class RdmaDevices(_ProbeFact):
    """RDMA devices and their ports."""

    probes = (rdma.DEVICES,)


class NumaNodes(_ProbeFact):
    """The CPUs of each NUMA node."""

    probes = (numa.NODES,)


class Irqs(_ProbeFact):
    """The CPUs of each ConnectX interrupt, by PCI address."""

    probes = (numa.IRQS,)

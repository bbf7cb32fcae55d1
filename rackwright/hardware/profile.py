"""A typical PCI tree for a catalog server, for when there is no real one to read."""

from itertools import count

from rackwright import catalog
from rackwright.catalog.rows import Nic, Server
from rackwright.hardware.pci import MELLANOX, NVIDIA, PciDevice, PciTree

CPUS_PER_SOCKET = 16
_ROOT_PORT = ("8086", "352a", "0604")
_SWITCH_PORT = ("1000", "c030", "0604")
_ONBOARD_NIC = ("14e4", "165f", "0200")

_Identity = tuple[str, str, str]


def typical_tree(server: Server, nic: Nic | None, nics: int, first_bus: int = 0x10) -> PciTree:
    """Two sockets, the GPUs and rail NICs spread evenly, and adapters that are not rails.

    The first network device in PCI order is the management port.
    """
    board = _Board(first_bus)
    gpu = (NVIDIA, catalog.GPUS[server.gpu].device_id, "0302")
    other = (MELLANOX, catalog.NICS["connectx-6-dx"].device_id, "0200")
    board.root_port(0, [[other, other] if nic else [_ONBOARD_NIC]], switch=False)

    group_size = server.gpus_per_pcie_switch or 1
    groups = server.gpus // group_size
    for group in range(groups):
        cards = [[gpu]] * group_size
        if nic:
            here = sum(index * groups // nics == group for index in range(nics))
            cards += [[(MELLANOX, nic.device_id, "0200")]] * here
            if group == 0:
                cards.append([other, other])
        board.root_port(group * 2 // groups, cards, switch=bool(server.gpus_per_pcie_switch))
    if server.nvswitch_id:
        board.root_port(1, [[(NVIDIA, server.nvswitch_id, "0680")]] * server.nvswitches, switch=True)
    return PciTree(board.devices)


class _Board:
    def __init__(self, first_bus: int) -> None:
        self.devices: list[PciDevice] = []
        self._buses = count(first_bus)

    def root_port(self, socket: int, cards: list[list[_Identity]], switch: bool) -> None:
        """Attach cards behind one PCIe switch, or each to a root port of its own."""
        if switch:
            path = self._add(next(self._buses), 1, 0, _ROOT_PORT, (), socket)
            path = self._add(next(self._buses), 0, 0, _SWITCH_PORT, path, socket)
            inner_bus = next(self._buses)
        for slot, card in enumerate(cards):
            if switch:
                above = self._add(inner_bus, slot, 0, _SWITCH_PORT, path, socket)
            else:
                above = self._add(next(self._buses), 1, 0, _ROOT_PORT, (), socket)
            bus = next(self._buses)
            for function, identity in enumerate(card):
                self._add(bus, 0, function, identity, above, socket)

    def _add(
        self, bus: int, slot: int, function: int, identity: _Identity, above: tuple[str, ...], socket: int
    ) -> tuple[str, ...]:
        address = f"0000:{bus:02x}:{slot:02x}.{function}"
        cpus = tuple(range(socket * CPUS_PER_SOCKET, (socket + 1) * CPUS_PER_SOCKET))
        self.devices.append(PciDevice(address, *identity, bridges=above, numa_node=socket, local_cpus=cpus))
        return (*above, address)

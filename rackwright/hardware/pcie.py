"""PCIe links, and what a path of them can carry."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwright.hardware.pci import PciDevice

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}


@dataclass(frozen=True)
class Link:
    gigatransfers: float
    width: int

    @property
    def generation(self) -> int:
        return min(GIGATRANSFERS, key=lambda generation: abs(GIGATRANSFERS[generation] - self.gigatransfers))

    @property
    def gbps(self) -> float:
        """In one direction, after the line code."""
        return self.gigatransfers * self.width * (8 / 10 if self.generation < 3 else 128 / 130)

    def __str__(self) -> str:
        return f"Gen{self.generation} x{self.width}"


@dataclass(frozen=True)
class PortState:
    now: Link
    most: Link


@dataclass(frozen=True)
class Hop:
    """One link of the way from a root port to a device."""

    upper: str
    lower: str
    now: Link
    possible: Link
    """What both of its ends can do. A Gen5 card in a Gen4 host can do Gen4."""

    @property
    def narrow(self) -> bool:
        return self.now.width < self.possible.width

    @property
    def slow(self) -> bool:
        return self.now.gigatransfers < self.possible.gigatransfers


def hops(device: PciDevice, ports: Mapping[str, PortState]) -> list[Hop]:
    """From the device up. A switch's two ports follow each other in the path, with no link between them."""
    chain, found = [device.address, *reversed(device.bridges)], []
    for lower, upper in zip(chain[::2], chain[1::2], strict=False):
        if lower in ports and upper in ports:
            ends = ports[lower].most, ports[upper].most
            possible = Link(min(end.gigatransfers for end in ends), min(end.width for end in ends))
            found.append(Hop(upper, lower, ports[lower].now, possible))
    return found


def narrowest_between(one: PciDevice, other: PciDevice, ports: Mapping[str, PortState]) -> Link | None:
    """By what the links can do, so that one which has trained badly doesn't lower the bar."""
    mine, theirs = set(hops(one, ports)), set(hops(other, ports))
    return min((hop.possible for hop in mine ^ theirs), key=lambda link: link.gbps, default=None)

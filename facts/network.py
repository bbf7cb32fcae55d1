"""Interfaces, addresses and routes, and which of them are the way in."""

import re
from collections import defaultdict
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, ip_address
from typing import Any

from rackwright.facts.probe import Probe
from rackwright.facts.structured import json_value
from rackwright.facts.text import grep_tree


@dataclass(frozen=True)
class Interface:
    mtu: int
    up: bool
    addresses: tuple[IPv4Interface, ...]
    lower: tuple[str, ...] = ()
    """The members of a bond or a bridge, or the parent of a VLAN."""


@dataclass(frozen=True)
class Route:
    table: str
    destination: IPv4Network
    interface: str | None
    gateway: str | None


@dataclass(frozen=True)
class Network:
    interfaces: dict[str, Interface]
    routes: tuple[Route, ...] = ()
    rules: tuple[tuple[str, str], ...] = ()
    """Source address and table."""
    entrances: tuple[str, ...] = ()
    """The interfaces of default routes, which are the same for every controller, then SSH's own."""
    client: IPv4Address | IPv6Address | None = None
    numbered_rules: frozenset[tuple[str, str]] = frozenset()
    """The rules whose priority is their table's number, as that of Rackwright's own is."""

    @property
    def management_addresses(self) -> list[IPv4Interface]:
        return [a for name in self.entrances if name in self.interfaces for a in self.interfaces[name].addresses]

    @property
    def management(self) -> set[str]:
        """The entrances and every port beneath them."""
        found, waiting = set(), list(self.entrances)
        while waiting:
            name = waiting.pop()
            if name not in found and name in self.interfaces:
                found.add(name)
                waiting += self.interfaces[name].lower
        return found


def addresses_of(network: Network) -> list[IPv4Address]:
    return [address.ip for interface in network.interfaces.values() for address in interface.addresses]


def parse_network(text: str) -> Network:
    connection, *documents = text.split("\n")
    links, routes, rules, way_back = (json_value(line or "[]") for line in [*documents, ""][:4])
    server_address = connection.split()[2].partition("%")[0] if connection.strip() else None
    entrances = [
        *(
            hop.get("dev")
            for route in routes
            if route["dst"] == "default" and "table" not in route
            for hop in route.get("nexthops", [route])
        ),
        *(link["ifname"] for link in links if any(a.get("local") == server_address for a in link["addr_info"])),
        *(route.get("dev") for route in way_back),
    ]
    members = defaultdict(list)
    for link in links:
        members[link.get("master")].append(link["ifname"])
    return Network(
        interfaces={link["ifname"]: _interface(link, members[link["ifname"]]) for link in links},
        routes=tuple(_route(route) for route in routes if route.get("table") != "local"),
        rules=tuple((rule.get("src", "all"), str(rule.get("table"))) for rule in rules),
        entrances=tuple(dict.fromkeys(n for n in entrances if n and n != "lo" and re.fullmatch(r"[\w.@-]+", n))),
        client=ip_address(connection.split()[0]) if connection.strip() else None,
        numbered_rules=frozenset(
            (rule.get("src", "all"), table)
            for rule in rules
            if (table := str(rule.get("table"))) == str(rule.get("priority"))
        ),
    )


def _interface(link: dict[str, Any], members: list[str]) -> Interface:
    return Interface(
        mtu=link["mtu"],
        up="UP" in link["flags"],
        addresses=tuple(
            IPv4Interface((entry["local"], entry["prefixlen"]))
            for entry in link["addr_info"]
            if entry.get("family") == "inet"
        ),
        lower=tuple(filter(None, [*members, link.get("link")])),
    )


def _route(route: dict[str, Any]) -> Route:
    destination = IPv4Network("0.0.0.0/0" if route["dst"] == "default" else route["dst"], strict=False)
    return Route(str(route.get("table", "main")), destination, route.get("dev"), route.get("gateway"))


NETWORK = Probe(
    "network",
    """set -e
echo "$SSH_CONNECTION"
ip -j address show
ip -j -4 route show table all
ip -j -4 rule show
[ -z "$SSH_CONNECTION" ] || ip -j route get "${SSH_CONNECTION%% *}" 2>/dev/null || true""",
    parse_network,
)

# By interface: `speed` in Mb/s, and the ARP and reverse-path sysctls.
INTERFACE_SETTINGS = Probe(
    "interfaces",
    """cd /proc/sys/net/ipv4/conf && grep -sH . */arp_ignore */arp_announce */rp_filter
cd /sys/class/net && grep -sH . */speed; true""",
    grep_tree,
)

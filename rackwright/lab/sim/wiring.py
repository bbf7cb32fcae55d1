"""Cables and switches. Each node publishes its own ends, in a folder that the whole lab shares.

Rail K of a group of nodes goes to one leaf. The group's size and the uplinks are the plan's, if the profile has them.
Otherwise a group is 32 nodes, and each leaf has as many cables to two spines as it has hosts.
"""

import json
import time
from collections.abc import Iterator
from typing import Any

from . import ibsim, subnet
from .machine import Device, Machine, Refusal, write_if_changed
from .optics import ethtool as ethtool

_UNIT = 32
_LANES = {800: "4xXDR", 400: "4xNDR", 200: "4xHDR", 100: "4xEDR", 50: "1xHDR"}
_LEAF, _SPINE, _STORAGE = 0xFC6A1C0300010000, 0xFC6A1C0300020000, 0xFC6A1C0300030000
# A device's GUID, its description, and a port.
_End = tuple[int, str, int]


def is_direct(machine: Machine) -> bool:
    """Two nodes, back to back."""
    return bool(machine.profile["fabric"].get("direct"))


def _hosts_per_leaf(machine: Machine) -> int:
    return int(machine.profile["fabric"].get("hosts_per_leaf", _UNIT))


def place_of(machine: Machine, port: Device) -> int:
    """The rail whose cable is in this port."""
    rail, last = machine.rail_of(port), machine.rail_of(machine.cabled_to_fabric[-1])
    return {last: last - 1, last - 1: last}.get(rail, rail) if machine.board.get("swapped") else rail


def leaf_of(machine: Machine, port: Device) -> int:
    rails = max(8, machine.rail_of(machine.cabled_to_fabric[-1]) + 1)
    return int(machine.profile["index"]) // _hosts_per_leaf(machine) * rails + place_of(machine, port)


def _cable_of(machine: Machine, port: Device) -> str:
    """Back to back, the name of its cable."""
    return f"{place_of(machine, port)}{'b' * ('group' in port and port['address'].endswith('1'))}"


def see_far_ends(machine: Machine) -> None:
    if is_direct(machine):
        others = (node for node in subnet.published() if node["index"] != machine.profile["index"])
        lit = {rail["cable"] for node in others for rail in node["rails"] if rail["sends"]}
        for port in machine.cabled_to_fabric:
            machine.port_state(port).update(
                far_end_dark=_cable_of(machine, port) not in lit, subnet=place_of(machine, port)
            )


def _bridge_of(machine: Machine, port: Device) -> str | None:
    """The lab's bridge that carries its frames. A switch sends all of an LACP group's over one member."""
    state = machine.port_state(port)
    if not machine.has_link(port) or machine.condition(port).get("isolated"):
        return None
    if state["layer"] == "InfiniBand" and not (state.get("lid") and machine.module("ib_ipoib")):
        return None
    if port["cable"] != "fabric" or is_direct(machine):
        return "storage" if port["cable"] != "fabric" else f"cable{_cable_of(machine, port)}"
    return "fabric" if port is next(filter(machine.has_link, machine.bonded_with(port))) else None


def publish(machine: Machine) -> None:
    lanes = 2 if any("group" in port for port in machine.cabled_to_fabric) else 1
    rails = [
        {
            "number": machine.ports.index(port),
            "guid": machine.guid(port),
            "device": machine.port_state(port)["rdma"],
            "leaf": leaf_of(machine, port),
            "port": machine.profile["index"] % _hosts_per_leaf(machine) * lanes + 1 + int(port["address"][-1]) % lanes,
            "designed_gbps": port["gbps"],
            "gbps": machine.rate(port),
            "linked": machine.has_link(port),
            "sends": machine.sends(port),
            "cable": _cable_of(machine, port),
            "bridge": _bridge_of(machine, port),
            **{key: machine.condition(port).get(key) for key in ("switch_mtu", "isolated", "silent")},
        }
        for port in machine.cabled_to_fabric
    ]
    storage = [
        {"number": machine.ports.index(p), "bridge": _bridge_of(machine, p)} for p in machine.hcas if "layer" in p
    ]
    about = {"host": machine.profile["host"].partition(".")[0], "index": machine.profile["index"]}
    content = json.dumps({**about, "rails": rails, "storage": storage, "board": machine.board})
    write_if_changed(subnet.NODES / f"{machine.profile['index']}.json", content)


def await_switches(machine: Machine) -> None:
    """The Ethernet switches are outside the node. They take this file away once they have followed the change."""
    asking = subnet.NODES / f"{machine.profile['index']}.changed"
    asking.touch()
    deadline = time.monotonic() + 20
    while asking.exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def _direct_cables(cable: str) -> Iterator[tuple[_End, _End, str]]:
    ends = [(node, rail) for node in subnet.published() for rail in node["rails"] if rail["cable"] == cable]
    one, other = ((rail["guid"], f"{node['host']} {rail['device']}", 1) for node, rail in ends)
    yield one, other, _LANES.get(min(rail["gbps"] for _, rail in ends), "1xEDR")


def _storage_cables(machine: Machine) -> Iterator[tuple[_End, _End, str]]:
    for number, port in enumerate(p for p in machine.hcas if "layer" in p and machine.has_link(p)):
        host = machine.guid(port), f"{machine.profile['host'].partition('.')[0]} {machine.port_state(port)['rdma']}", 1
        yield host, (_STORAGE, "MF0;storage:MQM9700/U1", machine.profile["index"] % 8 * 8 + number + 1), "4xHDR"


def _cables(machine: Machine) -> Iterator[tuple[_End, _End, str]]:
    nodes = subnet.published()
    faults = {name for node in nodes for name in node["board"]}
    leaves: dict[int, list[dict[str, Any]]] = {}
    for node in nodes:
        for rail in node["rails"]:
            leaves.setdefault(rail["leaf"], []).append(rail)
            if rail["linked"]:
                host = rail["guid"], f"{node['host']} {rail['device']}", 1
                yield host, _switch(_LEAF, rail["leaf"], rail["port"]), _LANES.get(rail["gbps"], "1xEDR")
    each = (max(map(len, leaves.values())) + 1) // 2 if len(leaves) > 1 else 0
    first_port, spines, each = machine.profile["fabric"].get("uplinks", (_UNIT + 1, 2, each))
    for place, (leaf, rails) in enumerate(sorted(leaves.items())):
        for spine in range(spines - ("spine_down" in faults)):
            for number in range(each):
                first, rate = (
                    (place, spine, number) == (0, 0, 0),
                    _LANES.get(max(r["designed_gbps"] for r in rails), "1xEDR"),
                )
                if not (first and "uplink_down" in faults):
                    ends = (
                        _switch(_LEAF, leaf, first_port + spine * each + number),
                        _switch(_SPINE, spine, place * each + number + 1),
                    )
                    yield *ends, f"1{rate[1:]}" if first and "uplink_slow" in faults else rate


def _switch(tier: int, number: int, port: int) -> _End:
    return tier + number, f"MF0;{'leaf' if tier == _LEAF else 'spine'}-{number + 1:02}:MQM9700/U1", port


def ibnetdiscover(arguments: list[str]) -> None:
    asked, machine = subnet.port_options("ibnetdiscover").parse_args(arguments), Machine()
    own = subnet.open_port(machine, asked.Ca, asked.Port)
    if own is None or not machine.has_link(own):
        raise Refusal("ibnetdiscover: iberror: failed: discover failed", 255)
    if ibsim.carries(machine, own):
        ibsim.become("ibnetdiscover", arguments, machine, own)
    ports: dict[tuple[int, str], list[tuple[int, _End, str]]] = {}
    if own["cable"] != "fabric":
        found = _storage_cables(machine)
    else:
        found = _direct_cables(_cable_of(machine, own)) if is_direct(machine) else _cables(machine)
    for one, other, rate in found:
        for here, there in ((one, other), (other, one)):
            ports.setdefault(here[:2], []).append((here[2], there, rate))
    guid = machine.guid(own)
    print(f"#\n# Topology file: generated on {time.ctime()}\n#\n# Initiated from node {guid:016x} port {guid:016x}")
    for (guid, name), cables in sorted(ports.items(), reverse=True):
        print(f"\nvendid=0x2c9\ndevid=0x{'d2f2' if guid >= _LEAF else own['device']}\nsysimgguid={guid:#x}")
        if guid >= _LEAF:
            print(f"switchguid={guid:#x}({guid:x})")
            print(f'Switch\t65 "S-{guid:016x}"\t\t# "{name}" enhanced port 0 lid 1 lmc 0')
        else:
            print(f"caguid={guid:#x}")
            print(f'Ca\t1 "H-{guid:016x}"\t\t# "{name}"')
        for port, (far, description, far_port), rate in sorted(cables):
            peer = f'"S-{far:016x}"[{far_port}]' if far >= _LEAF else f'"H-{far:016x}"[1]({far:x}) '
            own_part, lid = (f"[{port}]", "") if guid >= _LEAF else (f"[1]({guid:x}) ", "lid 2 lmc 0 ")
            print(f'{own_part}\t{peer}\t\t# {lid}"{description}" lid 1 {rate}')

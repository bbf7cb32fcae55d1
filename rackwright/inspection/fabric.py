"""Saved output of ibstat and of ibnetdiscover."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from rackwright.checks.cabling import weigh, weigh_ratios
from rackwright.checks.check import Finding, Verdict, judge, worst
from rackwright.facts.ib_fabric import parse_ibnetdiscover
from rackwright.facts.rdma import Port, RdmaDevice, parse_ibstat_devices
from rackwright.hardware.cabling import Cabling
from rackwright.inspection.reading import Reading

_MOST_RAILS = 8


def ibstat_runs(text: str) -> list[str]:
    """A device that comes again starts another host's output, or a later one."""
    starts, seen = [0], set[str]()
    for device in re.finditer(r"^[ \t]*CA:? '([^'\n]+)'", text, flags=re.M):
        if device[1] in seen:
            starts.append(device.start())
            seen.clear()
        seen.add(device[1])
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def read_ports(text: str) -> Reading:
    devices = parse_ibstat_devices(text)
    data = {
        name: {
            "ports": {
                str(number): {
                    "state": port.state,
                    "physical_state": port.physical_state,
                    "rate": int(port.gbps) if port.gbps.is_integer() else port.gbps,
                    "link_layer": port.link_layer,
                }
                for number, port in device.ports.items()
            }
        }
        for name, device in devices.items()
    }
    ports = {
        f"{name} port {number}": (port, (device.board_id, port.link_layer))
        for name, device in devices.items()
        for number, port in device.ports.items()
    }
    announced = sum(map(int, re.findall(r"Number of ports: (\d{1,3})", text)))
    empty = [name for name, device in devices.items() if not device.ports]
    cut = (
        f"{empty[-1]} has no whole port"
        if empty
        else f"it has {len(ports)} of {announced} ports"
        if len(ports) < announced
        else None
    )
    if re.fullmatch(r"CA?(?: '[^']*)?", text.rstrip().rpartition("\n")[2].strip()):
        cut = "it ends in a device's name"
    if stopped := re.search(r"ibpanic: .*", text):
        cut = f"ibstat stopped with `{stopped[0][:200]}`"
    return Reading(
        {"devices": data, "error": stopped and stopped[0]},
        cut,
        _judge_ports(ports, _spare_ports(devices)) | _firmware(devices) if ports else {},
    )


def _spare_ports(devices: dict[str, RdmaDevice]) -> set[str]:
    """The ports of cards that are in use, where no card of that type has more than one port up."""
    cards: dict[tuple[str, str], dict[str, Port]] = defaultdict(dict)
    most = Counter[str]()
    for name, device in devices.items():
        for number, port in device.ports.items():
            cards[device.board_id, device.card if device.card.strip("0x") else name][f"{name} port {number}"] = port
    up = {card: sum(port.state == "Active" for port in ports.values()) for card, ports in cards.items()}
    for (model, _), count in up.items():
        most[model] = max(most[model], count)
    return {name for card, ports in cards.items() if up[card] == most[card[0]] == 1 for name in ports}


def _judge_ports(ports: dict[str, tuple[Port, tuple[str, str]]], spare: set[str]) -> dict[str, Finding]:
    """With no spec, the rails are taken to be the commonest kind of port, InfiniBand before Ethernet."""
    kinds = Counter(kind for _, kind in ports.values())
    linked_kinds = {kind for port, kind in ports.values() if port.physical_state == "LinkUp"}
    # Beside many Ethernet ports, a lone InfiniBand port with no link is a card that nobody has set up.
    usual = max(
        kinds,
        key=lambda kind: (
            kind[1] == "InfiniBand" and (kind in linked_kinds or kinds[kind] * 4 > len(ports)),
            kinds[kind],
        ),
    )
    rails = {name: port for name, (port, kind) in ports.items() if kind == usual}
    active = {name: port for name, port in rails.items() if port.state == "Active"}
    fastest = max((port.gbps for port in active.values()), default=0)
    full = sum(port.gbps == fastest for port in active.values())
    # A server with all the rails that one can have has its other ports for other things.
    grave = Verdict.WARN if full >= _MOST_RAILS else Verdict.FAIL

    def down(name: str, port: Port) -> Finding:
        said = f"{name} ({port.link_layer}) is {port.state}, {port.physical_state}"
        second = name in spare or (not name.endswith(" 1") and bool(active))
        verdict = grave if name in rails and not second else Verdict.WARN
        return verdict, said if verdict == Verdict.FAIL else f"{said}, which is no fault if it is unused"

    slow = (
        f"{name} runs at {port.gbps:g} Gb/s, and {full} like it at {fastest:g}"
        for name, port in active.items()
        if port.gbps < fastest
    )
    found = {
        "port-state": worst(
            (down(name, port) for name, (port, _) in ports.items() if port.state != "Active"),
            f"{len(ports)} ports are Active",
        ),
        "port-rate": judge(
            slow, f"{len(active)} ports at {fastest:g} Gb/s", grave if full * 2 > len(active) else Verdict.WARN
        )
        if active
        else (Verdict.NOT_APPLICABLE, "no port is Active"),
    }
    linked = {
        name: port
        for name, (port, _) in ports.items()
        if port.link_layer == "InfiniBand" and port.physical_state == "LinkUp"
    }
    if linked:
        waiting = (
            f"{name} has a link and no subnet manager" for name, port in linked.items() if port.state.startswith("Init")
        )
        found["subnet-manager"] = judge(waiting, f"one has set up {len(linked)} ports")
    return found


def _firmware(devices: dict[str, RdmaDevice]) -> dict[str, Finding]:
    # In a guest, cards of several generations show as one type.
    kinds = {name: (d.board_id, port.link_layer) for name, d in devices.items() for port in d.ports.values()}
    versions = defaultdict[tuple[str, str], Counter[str]](Counter)
    for name, kind in kinds.items():
        versions[kind][devices[name].firmware] += 1
    faults = []
    for name, kind in kinds.items():
        ((usual, _),) = versions[kind].most_common(1)
        if usual != devices[name].firmware:
            faults.append(f"{name} has {devices[name].firmware}, and most like it have {usual}")
    if not all(devices[name].firmware for name in kinds):
        return {"hca-firmware": (Verdict.NOT_APPLICABLE, "it doesn't give each adapter's version")}
    return {"hca-firmware": judge(faults, "adapters of one kind have one version", Verdict.WARN)}


def read_fabric(text: str) -> Reading:
    fabric = parse_ibnetdiscover(text)
    cabling = Cabling(fabric.cables)
    flaws = [*cabling.misplaced, *cabling.missing_uplinks]
    data = {
        "switches": len(cabling.names),
        "leaves": len(cabling.leaves),
        "spines": len(cabling.names) - len(cabling.leaves),
        "hosts": len(cabling.by_host),
        "cables": len(cabling.cables),
        "rates": dict(Counter(cable.rate for cable in cabling.cables)),
        "swaps": [[str(cable) for cable in flaw.cables] for flaw in flaws if len(flaw.cables) == 2],
    }
    if not cabling.cables:
        return Reading(data, "it lists no cable, which is also what a host with no link sees")
    reading = Reading(
        data, f"cables lead to devices that have no entry ({fabric.undescribed})" if fabric.undescribed else None
    )
    comparable = len(cabling.leaves) > 1 and len(cabling.by_host) > 1
    unnamed = sum(not cable.host and not cable.joins_switches for cable in cabling.cables)
    rates = sorted({cable.rate for cable in cabling.cables if cable.rate})
    reading.findings = {
        "cabling-rails": weigh(
            cabling.misplaced,
            f"{len(cabling.by_host)} hosts on {len(cabling.leaves)} leaves keep to one pattern"
            + (f", leaving out {unnamed} adapters that name no host" if unnamed else ""),
        )
        if comparable
        else (
            Verdict.NOT_APPLICABLE,
            "it takes two leaves, and two hosts whose adapters are named as rdma-ndd names them",
        ),
        "cabling-speed": weigh(
            [*cabling.slow_uplinks, *cabling.slow_downlinks], f"no cable is slower than most: {', '.join(rates)}"
        )
        if rates
        else (Verdict.UNVERIFIED, "it gives no cable's rate"),
    }
    if comparable:
        reading.findings["cabling-ports"] = weigh(cabling.transposed, "no two cables have each other's port")
    if not cabling.uplinks:
        reading.findings |= dict.fromkeys(
            ["cabling-uplinks", "oversubscription"], (Verdict.NOT_APPLICABLE, "no cable joins two switches")
        )
    elif fabric.undescribed_switches:
        reading.findings |= dict.fromkeys(
            ["cabling-uplinks", "oversubscription"], (Verdict.UNVERIFIED, "some switches' cables are missing from it")
        )
    else:
        reading.findings["cabling-uplinks"] = weigh(
            cabling.missing_uplinks, "every leaf has the usual cables to every spine"
        )
        reading.findings["oversubscription"] = weigh_ratios(cabling, cabling.oversubscription, 1)
    return reading

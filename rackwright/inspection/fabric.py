"""Saved output of ibstat and of ibnetdiscover."""

import re
from collections import Counter

from rackwright.checks.cabling import weigh, weigh_ratios
from rackwright.checks.check import Finding, Verdict, judge, worst
from rackwright.facts.ib_fabric import parse_ibnetdiscover
from rackwright.facts.rdma import Port, RdmaDevice, parse_ibstat_devices
from rackwright.hardware.cabling import Cabling
from rackwright.inspection.reading import Reading

_MOST_RAILS = 8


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
    if stopped := re.search(r"ibpanic: .*", text):
        cut = f"ibstat stopped with `{stopped[0][:200]}`"
    return Reading(
        {"devices": data, "error": stopped and stopped[0]},
        cut,
        _judge_ports(ports) | _firmware(devices) if ports else {},
    )


def _judge_ports(ports: dict[str, tuple[Port, tuple[str, str]]]) -> dict[str, Finding]:
    """With no spec, the rails are taken to be the commonest kind of port, InfiniBand before Ethernet."""
    kinds = Counter(kind for _, kind in ports.values())
    usual = max(kinds, key=lambda kind: (kind[1] == "InfiniBand", kinds[kind]))
    rails = {name: port for name, (port, kind) in ports.items() if kind == usual}
    active = {name: port for name, port in rails.items() if port.state == "Active"}
    fastest = max((port.gbps for port in active.values()), default=0)
    full = sum(port.gbps == fastest for port in active.values())
    # A server with all the rails that one can have has its other ports for other things.
    grave = Verdict.WARN if full >= _MOST_RAILS else Verdict.FAIL

    def down(name: str, port: Port) -> Finding:
        said = f"{name} ({port.link_layer}) is {port.state}, {port.physical_state}"
        second = not name.endswith(" 1") and bool(active)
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
    faults = []
    for name, kind in kinds.items():
        ((usual, _),) = Counter(devices[other].firmware for other in kinds if kinds[other] == kind).most_common(1)
        if usual != devices[name].firmware:
            faults.append(f"{name} has {devices[name].firmware}, and most like it have {usual}")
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
        return Reading(data, "it lists no cable")
    reading = Reading(
        data, f"{fabric.undescribed} devices that cables lead to have no entry" if fabric.undescribed else None
    )
    comparable = len(cabling.leaves) > 1 and len(cabling.by_host) > 1
    reading.findings = {
        "cabling-rails": weigh(
            cabling.misplaced, f"{len(cabling.by_host)} hosts on {len(cabling.leaves)} leaves keep to one pattern"
        )
        if comparable
        else (
            Verdict.NOT_APPLICABLE,
            "it takes two leaves, and two hosts whose adapters are named as rdma-ndd names them",
        ),
        "cabling-speed": weigh(
            [*cabling.slow_uplinks, *cabling.slow_downlinks], f"all {len(cabling.cables)} cables run at one rate"
        ),
    }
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

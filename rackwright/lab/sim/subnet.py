"""opensm, sminfo and saquery. Subnet managers find each other in a folder that all nodes of a lab share."""

import argparse
import fcntl
import json
import os
import signal
from pathlib import Path
from typing import Any

from .machine import Device, Machine, Refusal

FABRIC = Path("/opt/hardware/fabric")
NODES = FABRIC / "nodes"
SWITCH_GUID = 0xFC6A1C0300000001


def lid(machine: Machine, port: Device) -> int:
    return 2 + int(machine.profile["index"]) * 16 + machine.cabled_to_fabric.index(port)


def published() -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(NODES.glob("[0-9]*.json"))]


def start_on_switches() -> None:
    for guid in (SWITCH_GUID, SWITCH_GUID + 1):
        (FABRIC / f"sm-{guid}-0-1").write_text("")


def master() -> tuple[int, int, int] | None:
    return next(iter(_managers()), None)


def _managers() -> list[tuple[int, int, int]]:
    """Priority, GUID and LID, the master first. The highest priority wins, then the lowest GUID."""
    alive = []
    for path in FABRIC.glob("sm-*"):
        guid, priority, own_lid = (int(part) for part in path.name.split("-")[1:])
        with path.open() as file:
            try:
                # A running opensm holds this lock. The switch's own needs no process.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                running = guid >= SWITCH_GUID
            except BlockingIOError:
                running = True
        if running:
            alive.append((priority, guid, own_lid))
    return sorted(alive, key=lambda manager: (-manager[0], manager[1]))


def _usable_ports(machine: Machine) -> list[Device]:
    ports = machine.hcas if machine.module("ib_umad") and os.geteuid() == 0 else []
    return [port for port in ports if machine.port_state(port)["layer"] == "InfiniBand"]


def open_port(machine: Machine, device: str | None, number: int) -> Device | None:
    ports = (port for port in _usable_ports(machine) if device in (None, machine.port_state(port)["rdma"]))
    return next(ports, None) if number <= 1 else None


def opensm(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="opensm")
    parser.add_argument("-g", "--guid", type=lambda text: int(text, 16))
    parser.add_argument("-p", "--priority", type=int, choices=range(16), default=0)
    parser.add_argument("-f", "--log_file")
    asked, machine = parser.parse_args(arguments), Machine()
    port = next((p for p in _usable_ports(machine) if asked.guid in (None, machine.guid(p))), None)
    if port is None or not machine.has_link(port):
        raise Refusal("Error from osm_opensm_bind (0x2A)", 42)
    staged = FABRIC / f"new-{machine.guid(port)}"
    with staged.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        staged.replace(FABRIC / f"sm-{machine.guid(port)}-{asked.priority}-{lid(machine, port)}")
        signal.pause()


def sminfo(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sminfo")
    parser.add_argument("-C", "--Ca")
    parser.add_argument("-P", "--Port", type=int, default=0)
    asked, machine = parser.parse_args(arguments), Machine()
    port = open_port(machine, asked.Ca, asked.Port)
    if port is None:
        raise Refusal(
            f"sminfo: iberror: failed: Failed to open '{asked.Ca or '(null)'}' port '{asked.Port}'", 255, True
        )
    found = master() if machine.has_link(port) else None
    if found is None:
        raise Refusal("sminfo: iberror: failed: query", 255, on_stdout=True)
    priority, guid, own_lid = found
    print(f"sminfo: sm lid {own_lid} sm guid {guid:#x}, activity count 42 priority {priority} state 3 SMINFO_MASTER")


def saquery(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="saquery")
    parser.add_argument("-C", "--Ca")
    parser.add_argument("-P", "--Port", type=int, default=0)
    parser.add_argument("query", choices=["SMIR", "SMInfoRecord"])
    asked, machine = parser.parse_args(arguments), Machine()
    port = open_port(machine, asked.Ca, asked.Port)
    if port is None or not machine.has_link(port) or not master():
        raise Refusal("saquery: iberror: failed: Failed to bind to the SA", 255)
    records = [(*manager, 2 if place else 3) for place, manager in enumerate(_managers())]
    records += [(0, SWITCH_GUID + 2, 1, 3)] * any(node["board"].get("rogue_master") for node in published())
    for priority, guid, own_lid, state in records:
        print(f"SMInfoRecord dump:\n\t\tRID\n\t\t{'LID':.<22}{own_lid}\n\t\tSMInfo dump:")
        fields = {
            "GUID": f"{guid:#018x}",
            "SM_Key": f"{0:#018x}",
            "ActCount": 42,
            "Priority": priority,
            "SMState": state,
        }
        print("\n".join(f"\t\t{name:.<22}{value}" for name, value in fields.items()))

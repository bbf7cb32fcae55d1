"""The kernel's reactions: GIDs follow addresses, ports follow the subnet manager, sysfs echoes a class."""

import ctypes
import json
import os
import select
import socket
import subprocess
from contextlib import suppress
from ipaddress import IPv4Address

from . import subnet, sysfs
from .machine import RUN, Machine, changing

_IPV4_ADDRESS_EVENTS = 0x10
_CLOSE_WRITE, _MOVED_TO = 0x08, 0x80
POKE = RUN / "poke"


def watch(arguments: list[str]) -> None:
    addresses = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
    addresses.bind((0, _IPV4_ADDRESS_EVENTS))
    libc = ctypes.CDLL(None)
    files = libc.inotify_init1(os.O_NONBLOCK)
    POKE.touch()
    machine = Machine()
    for path in [POKE, subnet.FABRIC, *(sysfs.rdma_folder(machine, port) / "tc/1" for port in machine.hcas)]:
        libc.inotify_add_watch(files, bytes(path), _CLOSE_WRITE | _MOVED_TO)
    while True:
        _react()
        for ready in select.select([addresses.fileno(), files], [], [])[0]:
            with suppress(OSError):
                while os.read(ready, 65536):
                    pass


def _react() -> None:
    listing = json.loads(subprocess.run(["ip", "-j", "-4", "address"], capture_output=True, check=True).stdout)
    addresses = {link["ifname"]: [IPv4Address(entry["local"]) for entry in link["addr_info"]] for link in listing}
    with changing() as machine:
        swept = subnet.master() is not None
        for port in machine.hcas if machine.module("mlx5_ib") else ():
            state = machine.port_state(port)
            if not machine.has_link(port):
                state.pop("lid", None)
            elif swept and state["layer"] == "InfiniBand":
                # A port keeps its LID when the subnet manager goes away.
                state["lid"] = subnet.lid(machine, port)
            sysfs.show_port(machine, port, addresses.get(state["interface"], []))
            forced = sysfs.rdma_folder(machine, port) / "tc/1/traffic_class"
            value = forced.read_text().strip() if forced.exists() else ""
            if value.removeprefix("-").isdecimal():
                forced.write_text("" if int(value) < 0 else f"Global tclass={value}\n")

"""The kinds of fault, and the parts that they strike."""

import subprocess
from collections.abc import Callable

from ..machine import Device, Machine, Refusal, changing

FAULTS: dict[str, tuple[str, Callable[[], object]]] = {}
Part = Callable[[Machine], Device]


def fault(action: Callable[[], None]) -> Callable[[], None]:
    FAULTS[action.__name__.replace("_", "-")] = (action.__doc__ or "", action)
    return action


def lasting(name: str, description: str) -> None:
    def set_flag() -> None:
        with changing() as machine:
            machine.kept["faults"].append(name)

    FAULTS[name] = (description, set_flag)


def damage(name: str, description: str, part: Part, *logged: str, **condition: object) -> None:
    """Changes a part's condition. The kernel logs the lines, with the part's {address} and {slot} in them."""

    def strike() -> None:
        with changing() as machine:
            device = part(machine)
            machine.kept.setdefault("conditions", {}).setdefault(device["address"], {}).update(condition)
            machine.log(device, *logged)

    FAULTS[name] = (description, strike)


def careless(name: str, description: str, script: str, undo: str | None = None) -> None:
    """$interface and $rdma are the first rail's. Without `undo`, it is for `apply` to repair."""

    def do() -> None:
        machine = Machine()
        state = machine.port_state(first_rail(machine)) if "$interface" in script or "$rdma" in script else {}
        run("env", f"interface={state.get('interface')}", f"rdma={state.get('rdma')}", "sh", "-ec", script)
        if undo:
            undo_with(undo)

    FAULTS[name] = (description, do)


def undo_with(script: str) -> None:
    with changing() as machine:
        machine.kept.setdefault("undo", []).append(script)


def run(*command: str) -> None:
    if subprocess.call(command):
        raise Refusal(f"`{command[-1]}` failed. This fault needs a node that has been provisioned.")


def first_rail(machine: Machine) -> Device:
    if not machine.cabled_to_fabric:
        raise Refusal("This node has no rails.")
    return machine.cabled_to_fabric[0]


def second_rail(machine: Machine) -> Device:
    """Or the only one. The first carries the subnet manager."""
    return [first_rail(machine), *machine.cabled_to_fabric[1:2]][-1]


def fourth_gpu(machine: Machine) -> Device:
    """Or the last of fewer."""
    return machine.gpus[:4][-1]


def board(machine: Machine) -> Device:
    return {"address": "board"}

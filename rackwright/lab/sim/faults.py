"""Faults. They change the hardware, or do to the node what a careless colleague would."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from . import nvidia, subnet, sysfs
from .installer import install_kernel
from .machine import Machine, Refusal, changing
from .mellanox import DEFAULT_QOS
from .systems import SYSTEMS
from .watch import POKE

FAULTS: dict[str, tuple[str, Callable[[], object]]] = {}


def _fault(action: Callable[[], None]) -> Callable[[], None]:
    FAULTS[action.__name__.replace("_", "-")] = (action.__doc__ or "", action)
    return action


def _lasting(name: str, description: str) -> None:
    def set_flag() -> None:
        with changing() as machine:
            machine.kept["faults"].append(name)

    FAULTS[name] = (f"{description} Lasts until `mend`.", set_flag)


def _run(*command: str) -> None:
    if subprocess.call(command):
        raise Refusal(f"`{' '.join(command)}` failed. This fault needs a node that has been provisioned.")


def _first_rail(machine: Machine) -> dict[str, str]:
    if not machine.cabled_to_fabric:
        raise Refusal("This node has no rails.")
    return machine.cabled_to_fabric[0]


@_fault
def edit_nccl_conf() -> None:
    """Pastes a forum's advice into /etc/nccl.conf."""
    _run("sed", "-i", "1i NCCL_IB_HCA=mlx5\\nNCCL_IB_GID_INDEX=3", "/etc/nccl.conf")


@_fault
def stop_fabric_manager() -> None:
    """Stops the fabric manager."""
    _run("systemctl", "stop", "nvidia-fabricmanager")


@_fault
def restart_fabric_manager() -> None:
    """Restarts the fabric manager alone, which breaks collectives on Hopper."""
    _run("systemctl", "restart", "nvidia-fabricmanager")


@_fault
def clear_pfc() -> None:
    """Turns PFC off on the first rail."""
    with changing() as machine:
        machine.port_state(_first_rail(machine))["pfc"] = DEFAULT_QOS["pfc"]


@_fault
def move_irq() -> None:
    """Moves one interrupt of the first rail to the other socket."""
    machine = Machine()
    irq = sysfs.irqs_of(machine, _first_rail(machine))[3]
    Path(f"/proc/irq/{irq}/smp_affinity_list").write_text(f"{machine.profile['sockets'][-1][-1]}\n")


@_fault
def acs_on() -> None:
    """Turns ACS back on at every PCIe port."""
    sysfs.enable_acs(Machine())


def _start_job(unit: str) -> None:
    nvidia.driver_version(Machine())
    code = "import sys; sys.path[:0] = ['/opt/hardware']; from sim import nvidia; nvidia.become_idle('train')"
    _run("systemd-run", "--quiet", "--collect", f"--unit={unit}", "python3", "-Bc", code)
    _run("timeout", "20", "sh", "-c", "until pgrep -x train >/dev/null; do sleep 0.05; done")


@_fault
def gpu_job() -> None:
    """Starts somebody else's job on GPU 0."""
    _start_job("gpu-job")


@_fault
def gpu_container() -> None:
    """Starts somebody else's job on GPU 0, in a cgroup named as Docker's are."""
    _start_job("docker-job")


@_fault
def renumber_hcas() -> None:
    """The adapters get other mlx5_N names at the next boot."""
    with changing() as machine:
        machine.kept["probe_order"] = machine.kept.get("probe_order", 0) + 1


@_fault
def new_kernel() -> None:
    """Installs a newer kernel without its headers, which the next boot starts."""
    install_kernel(SYSTEMS[Machine().profile["os"]].next_kernel)


@_fault
def switch_subnet_manager() -> None:
    """Turns on the switch's own subnet manager, at priority 0, for the whole lab."""
    (subnet.FABRIC / f"sm-{subnet.SWITCH_GUID}-0-1").write_text("")


@_fault
def power_off() -> None:
    """Turns the node off. `lab reboot` turns it on."""
    _run("systemd-run", "--quiet", "--on-active=0.2", "--timer-property=AccuracySec=10ms", "systemctl", "poweroff")


_lasting("link-down", "Unplugs the last rail's cable.")
_lasting("nvlink-down", "Breaks one NVLink of GPU 2.")
_lasting("gpu-missing", "The last GPU is off the bus from the next boot on.")
_lasting("nvidia-smi-hangs", "nvidia-smi never answers.")
_lasting("driver-build-fails", "The driver's module doesn't compile.")
_lasting("firmware-needs-power-cycle", "NIC firmware settings load only from cold.")
_lasting("driver-load-fails", "The driver's module doesn't load, from the next boot on.")
_lasting("disk-full", "The disk reports 1 GB free.")


@_fault
def mend() -> None:
    """Ends the lasting faults and somebody else's job."""
    with changing() as machine:
        machine.kept["faults"] = []
    subprocess.call(["systemctl", "stop", "gpu-job", "docker-job"], stderr=subprocess.DEVNULL)


def inject(arguments: list[str]) -> None:
    FAULTS[arguments[0]][1]()
    POKE.write_text("")


def cut_power(arguments: list[str]) -> None:
    """The next boot is a cold one."""
    with changing() as machine:
        machine.kept["cold"] = True

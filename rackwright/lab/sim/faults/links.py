"""Faults of PCIe links, adapters, cables and switches. Unless one says otherwise, it strikes rail 1."""

from .. import subnet, wiring
from ..machine import Device, Machine, Refusal, changing
from .registry import board, damage, fault, first_rail, fourth_gpu, lasting, run, second_rail, undo_with


def _rail(name: str, description: str, *logged: str, layer: str | None = None, **condition: object) -> None:
    def part(machine: Machine) -> Device:
        _need(machine, layer)
        return second_rail(machine)

    damage(name, description, part, *logged, **condition)


def _need(machine: Machine, layer: str | None) -> None:
    if layer not in (None, machine.profile["fabric"]["layer"]):
        raise Refusal(f"This fault needs a fabric of {layer}.")


def _switch_above_gpu(machine: Machine) -> Device:
    bridges = fourth_gpu(machine)["bridges"]
    if len(bridges) < 2:
        raise Refusal("This node has no PCIe switch.")
    return {"address": bridges[1]}


damage("gpu-pcie-x8", "GPU 3 trains with half of its PCIe lanes.", fourth_gpu, lanes=8)
damage("gpu-pcie-gen1", "GPU 0 stays at PCIe Gen1, which shows under load.", lambda m: m.gpus[0], generation=1)
damage("gpu-pcie-replays", "The PCIe link of GPU 3 has to retrain again and again.", fourth_gpu, rollovers=12)
damage("pcie-errors", "GPU 3 counts PCIe errors.", fourth_gpu, aer_corrected=480_000)
damage("switch-pcie-x4", "The PCIe switch above GPU 3 reaches the CPU with four lanes.", _switch_above_gpu, lanes=4)
damage("no-numa-node", "The firmware doesn't say which NUMA node GPU 3 is on.", fourth_gpu, unplaced=True)
damage("iommu-translates", "The IOMMU translates for every card.", board, iommu=True)
_rail("nic-pcie-x8", "The adapter of rail 1 trains with half of its PCIe lanes.", lanes=8)
_rail("nic-pcie-gen3", "The adapter of rail 1 trains at PCIe Gen3.", generation=3)
_rail("small-read-request", "The adapter of rail 1 may read only 128 bytes at a time.", read_request=128)
_rail(
    "slot-power",
    "The adapter of rail 1 finds its slot's power too low.",
    "mlx5_core {address}: mlx5_pcie_event:299:(pid 268): Detected insufficient power on the PCIe slot (27W).",
)
_rail(
    "adapter-crash",
    "The firmware of rail 1's adapter crashes, and recovers.",
    "mlx5_core {address}: poll_health:825:(pid 0): device's health compromised - reached miss count",
)
_rail("old-nic-firmware", "The adapter of rail 1 has older firmware.", firmware="28.36.1010")
_rail("odd-nic-setting", "The adapter of rail 1 has another PCI_WR_ORDERING.", ordering="force_relax(1)")
_rail("virtual-functions", "The adapter of rail 1 is given four virtual functions.", virtual_functions=4)
lasting("firmware-needs-power-cycle", "NIC firmware settings load only from cold.")

lasting("link-down", "Unplugs the last rail's cable.")
_rail("link-slow", "Rail 1 comes up at half its rate.", rate_share=0.5)
_rail("link-errors", "The cable of rail 1 corrupts packets.", symbol_error=48_000, port_rcv_errors=13_000, goodput=0.6)
_rail("link-flaps", "Rail 1 has gone down 37 times.", link_downed=37)
_rail("packet-loss", "The switch drops packets of rail 1.", packet_seq_err=3_000_000, goodput=0.5)
_rail("marginal-cable", "Rail 1 carries half of what it should, and counts no error.", goodput=0.5)
_rail("link-errors-under-load", "Rail 1 counts errors under load.", under_load={"symbol_error": 400})
_rail("dirty-fibre", "Little light reaches rail 1.", receive=0.02)
_rail("hot-module", "The module of rail 1 overheats.", module_temperature=84)
_rail("dying-laser", "The laser of rail 1 draws more current, and gives less light.", bias=14.5, transmit=0.05)
_rail("module-voltage", "The module of rail 1 gets too low a voltage.", voltage=2.85)
_rail("switch-port-mtu", "The switch port of rail 1 is left at MTU 1500.", layer="Ethernet", switch_mtu=1500)
_rail("pfc-storm", "The switch keeps rail 1 paused for 90% of the time.", layer="Ethernet", paused_share=0.9)
_rail("wrong-vlan", "The switch port of rail 1 is in the wrong VLAN.", layer="Ethernet", isolated=True)
_rail("lldp-off", "The switch port of rail 1 sends no LLDP.", layer="Ethernet", silent=True)


def _second_member(machine: Machine) -> Device:
    if "group" not in first_rail(machine):
        raise Refusal("This fault needs bonded rails.")
    return machine.cabled_to_fabric[1]


def _storage_port(machine: Machine) -> Device:
    if not (ports := [port for port in machine.hcas if "layer" in port]):
        raise Refusal("This fault needs a storage fabric.")
    return ports[0]


damage("bond-cable-out", "Unplugs the second cable of rail 0's bond.", _second_member, unplugged=True)
damage("bond-split", "The switch has the two ports of rail 0 in different LACP groups.", _second_member, astray=True)
damage("storage-cable-out", "Unplugs the first storage port.", _storage_port, unplugged=True)
damage("storage-wrong-vlan", "The first storage port's switch port reaches nothing.", _storage_port, isolated=True)


def _wired(machine: Machine) -> Device:
    if len(machine.cabled_to_fabric) < 2:
        raise Refusal("This fault needs two rails.")
    return board(machine)


def _spines(machine: Machine) -> Device:
    _need(machine, "InfiniBand")
    return _wired(machine)


damage("swap-cables", "Swaps the cables of the last two rails.", _wired, swapped=True)
damage("uplink-down", "The first leaf loses a cable to a spine.", _spines, uplink_down=True)
damage("uplink-slow", "A cable from the first leaf to a spine runs on one lane.", _spines, uplink_slow=True)
damage("spine-down", "A spine is off, which oversubscribes every leaf that needs it.", _spines, spine_down=True)


def _managed(machine: Machine) -> Device:
    _need(machine, "InfiniBand")
    return board(machine)


damage("second-master", "A forgotten subnet manager on a switch calls itself master too.", _managed, rogue_master=True)


@fault
def switch_subnet_manager() -> None:
    """Turns on the switches' own subnet managers, at priority 0, for the whole lab and for good."""
    subnet.start_on_switches()


@fault
def clock_skew() -> None:
    """The node's clock is 3 s behind its time server, and chrony may not step it."""
    resynchronise = "systemctl restart chrony && chronyc waitsync 100 0 0 0.2 >/dev/null"
    with changing() as machine:
        machine.kept.setdefault("conditions", {}).setdefault("board", {})["time_error"] = 3
        wiring.publish(machine)
    undo_with(f"sed -i 's/^#makestep/makestep/' /etc/chrony/chrony.conf; {resynchronise}")
    run("sh", "-c", f"sed -i 's/^makestep/#&/' /etc/chrony/chrony.conf && {resynchronise}")

"""Real tool output, read in place. Every file of each kind that a fact reads must have an expectation."""

import json

import pytest

from rackwright.facts import gpu, nic, pci, rdma
from rackwright.facts.probe import Facts, Reading, Unobserved
from rackwright.hardware.pci import peer_to_peer_ports
from rackwright.hardware.rails import rail_map
from tests.support import SHARED, needs_shared
from tests.unit.lspci import as_sysfs

pytestmark = needs_shared
CAPTURES = SHARED / "captures"


def each(kind, pattern="*"):
    files = sorted(path for path in (CAPTURES / kind).glob(pattern) if not path.name.endswith(".expected.json"))
    return pytest.mark.parametrize("path", files, ids=lambda path: path.name)


def text(path):
    return path.read_bytes().decode()


def expected(path):
    return json.loads(path.with_suffix(".expected.json").read_text())


@each("ibstat")
def test_ibstat(path):
    devices = {
        name: {
            "ports": {
                str(n): {
                    "state": p.state,
                    "physical_state": p.physical_state,
                    "rate": p.gbps,
                    "link_layer": p.link_layer,
                }
                for n, p in ports.items()
            }
        }
        for name, ports in rdma.parse_ibstat(text(path)).items()
    }
    assert devices == expected(path)["devices"]


@each("nvidia-smi-topo")
def test_topology(path):
    topology, wanted = gpu.parse_topology(text(path)), expected(path)
    assert topology.nics == wanted["nics"]
    assert list(topology.distances) == list(wanted["gpus"])
    for name, values in wanted["gpus"].items():
        assert topology.numa_nodes[name] == values["numa_node"]
        assert topology.nearest_nics(name) == values["nearest_nics"]


GPUS = {
    "h100-590": ("NVIDIA H100 80GB HBM3", "0000:00:09.0", "590.48.01", 81559, True, "Completed"),
    "h100-mig-590": ("NVIDIA H100 80GB HBM3", "0000:00:09.0", "590.48.01", 81559, True, "Completed"),
    "h200-590": ("NVIDIA H200", "0000:83:00.0", "590.48.01", 143771, True, "Completed"),
    "l40s-595": ("NVIDIA L40S", "0000:01:00.0", "595.80", 46068, False, "N/A"),
    "rtx2080s-610": ("NVIDIA GeForce RTX 2080 SUPER", "0000:0c:00.0", "610.57.04", 8192, False, "N/A"),
}


@each("nvidia-smi-csv")
def test_queries(path):
    if "compute-apps" in path.name:
        assert gpu.parse_compute_apps(text(path)) == {
            21180: "/root/tools/memhog",
            21181: "/root/tools/memhog",
            21198: "./gpu_burn",
        }
        return
    (found,) = gpu.parse_gpus(text(path))
    state = gpu.parse_fabric(text(path))[found.address].state
    seen = (found.name, found.address, found.driver_version, found.memory_mib, found.persistence, state)
    assert seen == GPUS[path.name.partition("-query")[0]]


@each("nvidia-smi-csv", "h100*")
def test_every_field_that_is_asked_for_is_one_that_a_real_driver_printed(path):
    probes = [gpu.COMPUTE_APPS] if "compute-apps" in path.name else [gpu.GPUS, gpu.FABRIC]
    asked = {field for probe in probes for field in probe.command.split()[1].partition("=")[2].split(",")}
    assert asked <= gpu.parse_csv(text(path))[0].keys()


NVLINKS = {
    "a100-8gpu-status.txt": {index: [25.0] * 12 for index in range(8)},
    "a100-all-links-inactive.txt": {6: []},
    "h100-error-counters.txt": {0: []},
    "h100-mig-status.txt": {0: None},
    "h200-status-tabs.txt": {0: [26.562] * 18},
    "h800-status.txt": {0: [26.562] * 8, 1: [26.562] * 8, 7: [26.562] * 8},
}


@each("nvidia-smi-nvlink")
def test_nvlinks(path):
    assert gpu.parse_nvlinks(text(path)) == NVLINKS[path.name]


@each("nvidia-smi-errors")
@pytest.mark.parametrize(
    "probe", [gpu.GPUS, gpu.FABRIC, gpu.NVLINKS, gpu.TOPOLOGY, gpu.COMPUTE_APPS], ids=lambda p: p.name
)
@pytest.mark.parametrize("status", [0, 9])
def test_an_error_is_never_taken_for_data(path, probe, status):
    with pytest.raises(Unobserved):
        Facts({probe.name: Reading(status, text(path))})[probe]


@each("mlnx-qos")
def test_qos(path):
    assert nic.parse_mlnx_qos(text(path)) == nic.Qos("dscp", (3,), {dscp: dscp // 8 for dscp in range(64)})


@each("mlxconfig")
def test_firmware_settings(path):
    settings = nic.parse_mlxconfig(text(path))
    assert len(settings) == 6
    assert settings["MODULE_SPLIT_M0"] == nic.FirmwareSetting(None, "Array[0..15]")
    assert settings["SAFE_MODE_ENABLE"] == nic.FirmwareSetting(None, "True(1)")


@each("sysfs")
def test_rdma_devices(path):
    devices = rdma.parse_devices(text(path))
    bond = devices.pop("mlx5_bond_0")
    assert bond == rdma.RdmaDevice("32.38.3056", "MT_0000000884", {1: rdma.Port("ACTIVE", "LinkUp", 200, "Ethernet")})
    assert list(devices) == [f"mlx5_{n}" for n in (0, 1, 4, 5, 6, 7, 8, 9)]
    for device in devices.values():
        assert device == rdma.RdmaDevice(
            "28.41.1000", "MT_0000000838", {1: rdma.Port("ACTIVE", "LinkUp", 400, "InfiniBand")}
        )


INVENTORIES = {
    "h100-dell-8gpu-vvv-acs-downgraded.txt": (8, 4, 8),
    "a100-vm-nn.txt": (8, 6, 8),
    "gb200-plain.txt": (4, 0, 4),
    "rtx6000ada-one-gpu-vvv.txt": (1, 0, 0),
}


@each("lspci")
def test_gpus_nvswitches_and_rails_on_the_bus(path):
    tree = pci.parse_tree(as_sysfs(text(path)))
    assert (len(tree.gpus), len(tree.nvswitches), len(rail_map(tree))) == INVENTORIES[path.name]


@pytest.mark.parametrize("model", [None, "1021"], ids=["found", "from the spec"])
def test_the_dell_server_pairs_each_gpu_with_its_connectx_7(model):
    tree = pci.parse_tree(as_sysfs(text(CAPTURES / "lspci/h100-dell-8gpu-vvv-acs-downgraded.txt")))
    rails = rail_map(tree, model)
    pairs = {gpu.address[5:7]: rail.nic.address[5:7] for rail in rails for gpu in rail.gpus}
    assert pairs == {"19": "1a", "3b": "3c", "4c": "4d", "5d": "5e", "9b": "9c", "bb": "bc", "cb": "cc", "db": "dc"}
    ports = peer_to_peer_ports([*tree.gpus, *(rail.nic for rail in rails)])
    assert len(ports) == 16
    assert [port for port in ports if port.startswith("0000:17")] == ["0000:17:01.0", "0000:17:02.0"]

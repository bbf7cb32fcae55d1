"""GPUs, NVLink and the NVSwitch fabric, as the driver sees them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from rackwright.facts.probe import Probe
from rackwright.facts.text import key_values, without_colour

_SMI_SECONDS = 30
_NEAR_TO_FAR = ["PIX", "PXB", "PHB", "NODE", "SYS"]


@dataclass(frozen=True)
class Gpu:
    index: int
    address: str
    name: str
    uuid: str
    driver_version: str
    memory_mib: int
    persistence: bool


@dataclass(frozen=True)
class FabricState:
    state: str
    status: str


def parse_csv(text: str) -> list[dict[str, str]]:
    """`--format=csv` with its header. Units are dropped from the column names."""
    header, *lines = text.strip().splitlines()
    columns = [column.partition(" [")[0] for column in header.split(", ")]
    if len(columns) < 2:
        raise ValueError(header)
    return [dict(zip(columns, line.split(", "), strict=True)) for line in lines]


def _address(bus_id: str) -> str:
    """From nvidia-smi's 00000000:83:00.0 to the kernel's 0000:83:00.0."""
    domain, rest = bus_id.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def parse_gpus(text: str) -> list[Gpu]:
    return [
        Gpu(
            index=int(row["index"]),
            address=_address(row["pci.bus_id"]),
            name=row["name"],
            uuid=row["uuid"],
            driver_version=row["driver_version"],
            memory_mib=int(row["memory.total"].split()[0]),
            persistence=row["persistence_mode"] == "Enabled",
        )
        for row in parse_csv(text)
    ]


def parse_fabric(text: str) -> dict[str, FabricState]:
    return {_address(r["pci.bus_id"]): FabricState(r["fabric.state"], r["fabric.status"]) for r in parse_csv(text)}


def parse_nvlinks(text: str) -> dict[int, list[float] | None]:
    """The speed in GB/s of each active link, by GPU index. None where MIG hides the links."""
    head, *parts = re.split(r"^GPU (\d+):.*\n?", text, flags=re.M)
    if head.strip():
        raise ValueError(head.strip()[:80])
    return {
        int(index): None if "MIG mode" in body else [float(s) for s in re.findall(r"Link \d+: ([\d.]+) GB/s", body)]
        for index, body in zip(parts[::2], parts[1::2], strict=True)
    }


@dataclass(frozen=True)
class Topology:
    distances: dict[str, dict[str, str]]
    """From each GPU, as `GPU0`, to each other GPU and to each RDMA device: NV18, PIX, SYS and so on."""
    nics: list[str]
    numa_nodes: dict[str, int | None]

    def nearest_nics(self, gpu: str, among: Collection[str] | None = None) -> list[str]:
        """All that tie at the shortest distance."""
        paths = {
            nic: _NEAR_TO_FAR.index(self.distances[gpu][nic]) for nic in self.nics if among is None or nic in among
        }
        return [nic for nic, distance in paths.items() if distance == min(paths.values())]


def parse_topology(text: str) -> Topology:
    lines = without_colour(text).splitlines()
    legend = dict(re.findall(r"^\s*(NIC\d+): (\S+)", "\n".join(lines), flags=re.M))
    start = next((i for i, line in enumerate(lines) if line.split()[:1] == ["GPU0"]), None)
    if start is None:
        raise ValueError("no matrix")
    columns = [legend.get(name, name) for name in lines[start].partition("CPU Affinity")[0].split()]
    distances, numa_nodes = {}, {}
    for name, *cells in filter(None, (line.split() for line in lines[start + 1 :])):
        if re.fullmatch(r"GPU\d+", name):
            distances[name] = dict(zip(columns, cells[: len(columns)], strict=True))
            numa = cells[len(columns) + 1 :][:1] if "NUMA Affinity" in lines[start] else []
            numa_nodes[name] = int(numa[0]) if numa and numa[0].isdecimal() else None
    return Topology(distances, [name for name in columns if not re.fullmatch(r"GPU\d+", name)], numa_nodes)


def parse_compute_apps(text: str) -> dict[int, str]:
    return {int(row["pid"]): row["process_name"] for row in parse_csv(text)}


@dataclass(frozen=True)
class GpuUser:
    pid: int
    command: str
    cgroup: str

    @property
    def in_container(self) -> bool:
        return any(engine in self.cgroup for engine in ("docker", "containerd", "kubepods", "libpod", "crio"))


def parse_gpu_users(text: str) -> list[GpuUser]:
    rows = [line.split("\t", 2) for line in text.splitlines()]
    return [GpuUser(int(pid), command, cgroup) for pid, cgroup, command in rows]


@dataclass(frozen=True)
class FabricManager:
    version: str
    starts: int
    """Since the last boot, or the last GPU reset that Rackwright made."""


FABRIC_MANAGER_STARTS = "/run/rackwright-fabric-manager-starts"


def parse_fabric_manager(text: str) -> FabricManager:
    return FabricManager(re.findall(r"\d{3}(?:\.\d+){1,2}", text)[0], int(key_values(text)["starts"]))


def _query(fields: str) -> str:
    return f"nvidia-smi --query-gpu={fields} --format=csv"


GPUS = Probe(
    "nvidia-smi",
    _query("index,pci.bus_id,name,uuid,driver_version,memory.total,persistence_mode"),
    parse_gpus,
    _SMI_SECONDS,
)
# Asked apart, because one field that a driver doesn't know fails the whole query.
FABRIC = Probe("nvidia-smi-fabric", _query("pci.bus_id,fabric.state,fabric.status"), parse_fabric, _SMI_SECONDS)
NVLINKS = Probe("nvidia-smi-nvlink", "nvidia-smi nvlink -s", parse_nvlinks, _SMI_SECONDS)
TOPOLOGY = Probe("nvidia-smi-topo", "nvidia-smi topo -m", parse_topology, _SMI_SECONDS)
COMPUTE_APPS = Probe(
    "nvidia-smi-apps", "nvidia-smi --query-compute-apps=pid,process_name --format=csv", parse_compute_apps, _SMI_SECONDS
)
# Open device files show GPU work even when nvidia-smi is broken.
GPU_USERS = Probe(
    "gpu-users",
    r"""for pid in $(find /proc/[0-9]*/fd -lname '/dev/nvidia[0-9]*' 2>/dev/null | cut -d/ -f3 | sort -un); do
  { cgroup=$(tr '\n' ' ' </proc/$pid/cgroup) && command=$(tr -d '\n' </proc/$pid/comm); } 2>/dev/null &&
    printf '%s\t%s\t%s\n' "$pid" "$cgroup" "$command"
done; true""",
    parse_gpu_users,
)
FABRIC_MANAGER = Probe(
    "nv-fabricmanager",
    f'nv-fabricmanager -v && echo "starts=$(cat {FABRIC_MANAGER_STARTS} 2>/dev/null | wc -l)"',
    parse_fabric_manager,
)

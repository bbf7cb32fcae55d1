"""From a user's spec to the lab's physical description."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from rackwright import catalog
from rackwright.hardware.profile import cpus_of, typical_tree
from rackwright.lab import adapters, gpu_settings, storage
from rackwright.lab.configs import config_of
from rackwright.lab.place import GATEWAY, MIRROR, SHARED_ADDRESS
from rackwright.lab.spec_copy import ENDPOINT as ENDPOINT
from rackwright.lab.spec_copy import has_controller_hooks as has_controller_hooks
from rackwright.lab.spec_copy import lab_spec as lab_spec
from rackwright.plan.addresses import gateway, rail_network
from rackwright.plan.cluster import Cluster
from rackwright.plan.nodes import NodePlan

MAX_NODES = 250
_ON_BOARD = {"vendor": "8086", "socket": 0, "generation": 3}
_PLAIN_SERVER = {
    "sockets": [list(range(8))],
    "memory_gib": 64,
    "gpu": {"name": "", "memory_mib": 0, "compute_capability": 0, "nvlinks": 0},
    "pci": [
        _ON_BOARD | {"address": "0000:10:01.0", "device": "352a", "class": "0604", "bridges": []},
        _ON_BOARD
        | {"address": "0000:11:00.0", "device": "1563", "class": "0200", "bridges": ["0000:10:01.0"]}
        | {"cable": "management", "gbps": 10},
    ],
}


def physical_profile(node: NodePlan, index: int) -> dict[str, Any]:
    """All that the simulator is told of a node. Every other one has its devices at other PCI addresses."""
    layer = "InfiniBand" if node.fabric.kind == "infiniband" else "Ethernet"
    profile = {
        "index": index,
        "host": node.name,
        "os": node.settings.os or catalog.DEFAULT_SYSTEM,
        "user": node.settings.ssh.user or "admin",
        "address": f"{IPv4Address(GATEWAY) + 1 + index}/24",
        "mirror": MIRROR,
        "fabric": {"layer": layer, "managed": layer == "InfiniBand" and node.fabric.subnet_manager == "external"},
        **(_gpu_server(node, index) if node.has_gpus else _PLAIN_SERVER),
        **storage.profile(node),
    }
    for part in (adapters, gpu_settings):
        part.adjust_profile(profile, node)
    return profile


def _gpu_server(node: NodePlan, index: int) -> dict[str, Any]:
    devices: list[dict[str, Any]] = []
    cards = {card.device_id: card.pcie_generation for card in (*catalog.NICS.values(), node.gpu, node.nic) if card}
    for device in typical_tree(node.server, node.nic, node.card_count, first_bus=0x10 + index % 2 * 0x37, gpu=node.gpu):
        identity = {"vendor": device.vendor, "device": device.device_id, "class": device.device_class}
        devices.append({"address": device.address, **identity, "bridges": device.bridges})
        devices[-1] |= {"socket": device.numa_node or 0} | ({"bridge": True} if device.manages_nvswitches else {})
        devices[-1]["generation"] = (
            cards.get(device.device_id) or node.server.pcie_generation or node.gpu.pcie_generation
        )
    ports = [device for device in devices if device["class"] == "0200"]
    for port in ports:
        # The typical tree's rails are its only single-port cards.
        single = node.has_rdma and sum(other["address"][:-1] == port["address"][:-1] for other in ports) == 1
        port |= {"cable": "fabric", "gbps": node.rail_gbps} if single else {"cable": "storage", "gbps": 100}
    ports[0] |= {"cable": "management", "gbps": 100 if node.has_rdma else node.rail_gbps or 10}
    gpu = node.gpu.model_dump(include={"memory_mib", "compute_capability", "nvlinks", "nvlink_gb_per_s"})
    # A profile that was made before any driver ran doesn't know these.
    gpu |= {name: value for name, value in {"memory_mib": 16384, "compute_capability": 8.0}.items() if not gpu[name]}
    return {
        "sockets": cpus_of(node.server),
        "memory_gib": node.server.memory_gib or 256 * node.server.gpus,
        "gpu": {"name": node.gpu.title, "line": node.gpu.line, "bridged": node.server.bridged, **gpu},
        "virtual": node.server.virtual,
        "pci": devices,
    }


def front_of(cluster: Cluster) -> dict[str, Any]:
    first = IPv4Address(GATEWAY) + 1 + list(cluster.machines).index(cluster.lock.fronts[0])
    endpoint = cluster.spec.endpoint
    return {"address": SHARED_ADDRESS if endpoint.address else str(first), "port": endpoint.port}


def planned_tiers(cluster: Cluster) -> dict[str, Any]:
    """For a profile's `fabric`. A lab that followed the plan only in part would be told that it is miscabled."""
    tree = cluster.network.tree
    if not tree.spines or cluster.spec.fabric.rails_per_leaf > 1:
        return {}
    each = len(tree.uplinks) // len(tree.leaves) // len(tree.spines)
    return {"hosts_per_leaf": tree.hosts_per_leaf, "uplinks": [tree.uplinks[0].near_port, len(tree.spines), each]}


def rail_gateways(cluster: Cluster) -> list[str]:
    rails = cluster.lock.rails
    if not rails or cluster.spec.fabric.cross_rail != "routed":
        return []
    count = max(node.rail_count for node in cluster.nodes.values())
    return [f"{gateway(rail_network(rails, rail))}/{rails.prefix}" for rail in range(count)]


def hub_models(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """With `weights_bytes`, a model's real config and size. Without, changes to the small model's config."""
    # All of the catalog, so that a change of model can be rehearsed.
    models: dict[str, dict[str, Any]] = {
        name: {"config": config_of(row.architecture), "weights_bytes": int(row.weights_gb * 1e9), "gated": False}
        for name, row in catalog.MODELS.items()
    }
    for entry in cluster.spec.serving:
        row, shape = catalog.MODELS.get(entry.model), cluster.lock.serving[entry.name].shape
        heads = {"num_attention_heads": entry.tp, "num_key_value_heads": entry.tp} if entry.tp else {}
        models[entry.model] = {
            "config": heads,
            "weights_bytes": None,
            "gated": bool(row and row.gated and entry.hub_token),
        }
        if shape and shape.architecture:
            models[entry.model] |= {"config": config_of(shape.architecture), "weights_bytes": shape.weights_bytes}
    return models


def model_folders(cluster: Cluster) -> list[str]:
    return [entry.model for entry in cluster.spec.serving if entry.is_folder]


def named_versions(cluster: Cluster) -> dict[str, list[str]]:
    """The releases that the spec names, which the lab's mirror must hold."""
    named = [(entry.runtime, entry.version) for entry in cluster.spec.serving]
    for node in cluster.nodes.values():
        named += [] if node.has_distribution_driver else [("driver", node.settings.driver.version)]
        named += [(node.settings.ofed.kind, node.settings.ofed.version)]
    return {kind: sorted({v for k, v in named if k == kind and v}) for kind, version in named if version}


def own_cgroups(name: str) -> list[str]:
    """New cgroups under this process's own, in the hierarchies that systemd uses and no others."""
    root = Path("/sys/fs/cgroup")
    unified = root if (root / "cgroup.controllers").exists() else root / "unified"
    mounts = {"name=systemd": root / "systemd", "": unified}
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    parents = [mounts[kind] / path.lstrip("/") for _, kind, path in lines if kind in mounts]
    return [str(parent / f"rackwright-lab-{name}") for parent in parents if parent.is_dir()]

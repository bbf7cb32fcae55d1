"""Every managed file, from the catalog's typical hardware, with no node to read."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from rackwright import catalog
from rackwright.errors import BadInput
from rackwright.facts.network import NETWORK, Interface, Network
from rackwright.facts.pci import TREE
from rackwright.facts.probe import Facts
from rackwright.facts.system import SYSTEM, System
from rackwright.hardware.pci import PciTree
from rackwright.hardware.profile import typical_tree
from rackwright.plan.cluster import Cluster
from rackwright.plan.nodes import NodePlan
from rackwright.plugins.clashes import refuse_clashes
from rackwright.plugins.loading import plug_in
from rackwright.roles import roles_of
from rackwright.roles.context import Context
from rackwright.state.files import File
from rackwright.state.resource import Resource


def typical_facts(node: NodePlan, system: System | None = None) -> Facts:
    settings = node.settings
    devices, ports, rdma = [], count(), count()
    tree = node.as_fitted(typical_tree(node.server, node.nic, node.card_count, gpu=node.gpu)) if node.has_gpus else ()
    for device in tree:
        if device.device_class == "0200":
            name = f"mlx5_{next(rdma)}" if device.is_connectx else None
            device = replace(device, interfaces=(f"eth{next(ports)}",), rdma_device=name)
        devices.append(device)
    known = {
        TREE: PciTree(devices),
        NETWORK: Network({"eth0": Interface(mtu=1500, up=True, addresses=())}, entrances=("eth0",)),
        SYSTEM: system or System(settings.os or catalog.DEFAULT_SYSTEM, "0", "0", settings.architecture or "x86_64"),
    }
    return Facts({}, known)  # type: ignore[arg-type]


def typical_context(cluster: Cluster, node: NodePlan, system: System | None = None) -> Context:
    # The typical tree has addresses of its own, which a list of real ones would not match.
    storage = node.settings.nics.storage
    if node.fabric.storage:
        storage = storage.model_copy(update={"pci": None, "count": node.storage_port_count})
    nics = node.settings.nics.model_copy(update={"pci": None, "count": node.card_count or None, "storage": storage})
    node = replace(node, settings=node.settings.model_copy(update={"nics": nics}))
    return Context(cluster, node, typical_facts(node, system))


def typical_resources(cluster: Cluster, node: NodePlan) -> list[Resource]:
    context = typical_context(plug_in(cluster), node)
    refuse_clashes(context)
    return [resource for role in roles_of(cluster).values() for resource in role(context)]


def managed_files(cluster: Cluster, node: NodePlan) -> list[File]:
    return [resource for resource in typical_resources(cluster, node) if isinstance(resource, File)]


def render(cluster: Cluster, folder: Path) -> int:
    """Returns how many files were written."""
    written = 0
    for node in cluster.machines.values():
        for file in managed_files(cluster, node):
            path = folder / node.name / file.path.lstrip("/")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.content)
                path.chmod(file.mode)
            except OSError as error:
                raise BadInput(f"can't write {path}: {error.strerror}. Give --out a folder of yours.") from None
            written += 1
    return written

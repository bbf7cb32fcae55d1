"""Nodes that exist only as facts, for what is too large or too rare for a lab."""

from dataclasses import replace

from rackwright.facts.board import SMBIOS, Smbios
from rackwright.facts.ib_fabric import IB_FABRIC, IbFabric
from rackwright.facts.network import NETWORK
from rackwright.facts.pci import TREE
from rackwright.facts.pcie import PCIE, PcieState
from rackwright.facts.probe import Facts
from rackwright.facts.rdma import DEVICES, Port, RdmaDevice
from rackwright.facts.system import SYSTEM
from rackwright.hardware.cabling import Cable, End
from rackwright.hardware.pcie import GIGATRANSFERS, Link, PortState
from rackwright.roles.context import Context
from rackwright.run.render import typical_facts


def node(cluster, host, generation=5, known=None, width=16):
    """`generation` is that of the host's ports. Every card is Gen5."""
    plan, number = cluster.nodes[host], list(cluster.nodes).index(host)
    typical = typical_facts(plan)
    facts = {probe: typical[probe] for probe in (TREE, NETWORK, SYSTEM)}
    ports = {}
    for device in facts[TREE]:
        most = Link(GIGATRANSFERS[generation if device.device_class == "0604" else 5], 16)
        ports[device.address] = PortState(Link(GIGATRANSFERS[generation], width), most)
    facts[PCIE] = PcieState(ports, {}, {}, {})
    facts[SMBIOS] = Smbios("Maker Model", f"SN{number:05}", "1.0", {}, [], [], True)
    facts[DEVICES] = {
        rail.nic.rdma_device: RdmaDevice(
            "1", "", {1: Port("ACTIVE", "LinkUp", 400, "InfiniBand", 1, number * 8 + rail.index + 1)}
        )
        for rail in Context(cluster, plan, typical).rails
    }
    return Context(cluster, plan, Facts({}, facts | (known or {})))


def fat_tree(nodes, leaf_name="leaf-{:02}"):
    """Rail-optimised: 8 leaves for every 32 nodes, and 2 cables from each leaf to each of 16 spines."""

    def switch(name, port):
        return End(name, name, str(port), True)

    leaves = [leaf_name.format(number + 1) for number in range((nodes + 31) // 32 * 8)]
    cables = [
        Cable(
            End(f"{n * 8 + rail + 1:016x}", "", "1", False),
            switch(leaves[n // 32 * 8 + rail], n % 32 + 1),
            400,
            "4xNDR",
        )
        for n in range(nodes)
        for rail in range(8)
    ]
    return cables + [
        Cable(switch(leaf, 33 + up), switch(f"spine-{up // 2 + 1:02}", place * 2 + up % 2 + 1), 400, "4xNDR")
        for place, leaf in enumerate(leaves)
        for up in range(32)
    ]


def with_flaws(cables):
    """Two rails of the 11th node are swapped, one uplink is gone, and one is slow."""
    cables = list(cables)
    cables[81], cables[82] = replace(cables[81], far=cables[82].far), replace(cables[82], far=cables[81].far)
    cables[-100] = replace(cables[-100], gbps=100, rate="1xNDR")
    del cables[-9]
    return cables


def nodes(cluster, cables):
    swept = {IB_FABRIC: IbFabric(cables=cables, described=0, undescribed=0, undescribed_switches=0)}
    return {host: node(cluster, host, known=swept) for host in cluster.nodes}

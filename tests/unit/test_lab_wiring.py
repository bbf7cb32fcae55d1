"""The lab's fabric, at sizes that are too large for a test's lab."""

import json
from types import SimpleNamespace

import pytest

from rackwright.lab.blueprint import planned_tiers
from rackwright.lab.sim import subnet, wiring
from tests.unit.specs import spec


def lab_cables(cluster, monkeypatch):
    """Each as a device and a port at either end, in the plan's names."""
    fabric, published = planned_tiers(cluster), []
    monkeypatch.setattr(subnet, "published", lambda: published)
    monkeypatch.setattr(wiring, "write_if_changed", lambda _, text: published.append(json.loads(text)))
    ports = [{"address": f"{rail}.0", "gbps": 400, "cable": "fabric", "rail": rail} for rail in range(8)]
    for index, host in enumerate(cluster.nodes):
        machine = SimpleNamespace(
            profile={"index": index, "host": host, "fabric": fabric},
            board={},
            hcas=[],
            ports=ports,
            cabled_to_fabric=ports,
            bonded_with=lambda port: [port],
            **dict.fromkeys(("rail_of", "guid"), lambda port: port["rail"]),
            **dict.fromkeys(("has_link", "sends", "rate"), lambda _: 400),
            port_state=lambda port: {"rdma": port["rail"], "layer": "Ethernet"},
            condition=lambda _: {},
        )
        wiring.publish(machine)
    return {(*named(near), *named(far)) for near, far, _ in wiring._cables(machine)}


def named(end):
    _, description, port = end
    if description.startswith("MF0;"):
        return description[4:].partition(":")[0].replace("-", ""), port
    host, rail = description.split()
    return host, int(rail)


@pytest.mark.parametrize(
    ("count", "fabric"),
    [(9, {}), (33, {}), (128, {}), (50, {"oversubscription": 2}), (24, {"switch": {"ports": 40, "gbps": 400}})],
)
def test_a_lab_whose_plan_has_spines_is_cabled_as_planned(load, monkeypatch, count, fabric):
    cluster = load(spec(f"gpu-[001-{count:03}]", fabric={"kind": "infiniband", **fabric}))
    planned = {(link.near, link.near_port, link.far, link.far_port) for link in cluster.network.tree.links}
    assert cluster.network.tree.spines and lab_cables(cluster, monkeypatch) == planned

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwright import catalog
from rackwright.hardware.cpus import format_cpu_list, parse_cpu_list
from rackwright.hardware.pci import PciDevice, PciTree
from rackwright.hardware.profile import typical_tree
from rackwright.hardware.rails import rail_map

CX7 = "1021"


def device(bus, kind, switch, function=0, **more):
    vendor, device_id, device_class = ("10de", "2330", "0302") if kind == "gpu" else ("15b3", kind, "0200")
    bridges = (f"root-{switch}", f"up-{switch}", f"down-{bus}") if switch else (f"root-{bus}",)
    return PciDevice(f"0000:{bus}:00.{function}", vendor, device_id, device_class, bridges, **more)


def pairs(devices, **options):
    rails = rail_map(PciTree(devices), CX7, **options)
    return [(rail.nic.address[5:7], [gpu.address[5:7] for gpu in rail.gpus]) for rail in rails]


def test_ties_pair_off_one_to_one_in_pci_order():
    devices = [device("11", "gpu", "a"), device("12", "gpu", "a"), device("13", CX7, "a"), device("14", CX7, "a")]
    assert pairs(devices) == pairs(reversed(devices)) == [("13", ["11"]), ("14", ["12"])]


def test_with_fewer_nics_every_gpu_still_has_a_rail_on_its_own_socket():
    rails = rail_map(typical_tree(catalog.SERVERS["hgx-a100-80g"], catalog.NICS["connectx-7"], 2), CX7)
    assert [len(rail.gpus) for rail in rails] == [4, 4]
    assert all(gpu.numa_node == rail.nic.numa_node for rail in rails for gpu in rail.gpus)


def test_a_storage_card_of_the_same_model_never_stands_in_for_a_lost_rail():
    devices = [device("11", "gpu", "a"), device("12", CX7, "a"), device("21", "gpu", "b"), device("30", CX7, None)]
    assert pairs(devices) == [("12", ["11", "21"])]
    assert pairs(devices, addresses=["0000:12:00.0", "0000:30:00.0"]) == [("12", ["11"]), ("30", ["21"])]


def test_beside_one_gpu_the_single_port_card_is_the_rail():
    devices = [device("10", CX7, "a"), device("10", CX7, "a", 1), device("11", "gpu", "a"), device("12", CX7, "a")]
    assert pairs(devices) == [("12", ["11"])]


@pytest.mark.parametrize("addresses", [None, ["0000:10:00.0"]])
def test_the_card_that_carries_management_is_never_a_rail(addresses):
    devices = [device("10", CX7, "a"), device("10", CX7, "a", 1, interfaces=("eno1",)), device("11", "gpu", "a")]
    assert pairs(devices, management_interfaces={"eno1"}, addresses=addresses) == []


def test_virtual_functions_are_not_rails():
    assert pairs([device("10", CX7, "a", virtual_function=True), device("11", "gpu", "a")]) == []


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sampled_from(["hgx-h100", "hgx-a100-80g"]), st.integers(1, 8), st.integers(0, 0x80), st.randoms())
def test_the_map_is_the_same_whatever_the_addresses_and_names(server, nics, first_bus, random):
    def shape(tree):
        order = list(tree)
        return [(order.index(r.nic), [order.index(gpu) for gpu in r.gpus]) for r in rail_map(tree, CX7)]

    profile = catalog.SERVERS[server], catalog.NICS["connectx-7"], nics
    renamed = [replace(d, rdma_device=f"mlx5_{random.randrange(99)}") for d in typical_tree(*profile, first_bus)]
    random.shuffle(renamed)
    found = shape(PciTree(renamed))
    assert found == shape(typical_tree(*profile))
    assert len(found) == nics
    assert len({gpu for _, gpus in found for gpu in gpus}) == 8


@settings(derandomize=True, database=None)
@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == tuple(sorted(cpus))

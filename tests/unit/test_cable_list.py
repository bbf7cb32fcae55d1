"""Reading a cable list, and holding a fabric to it."""

import random
from dataclasses import replace

import pytest

from rackwright.checks.cable_list import cabling_plan
from rackwright.errors import BadInput
from rackwright.hardware.cabling import Cable, Cabling, End
from rackwright.hardware.comparison import Comparison, Expected, Socket
from rackwright.plan.cable_list import planned_cables, read_cables, spellings
from rackwright.report.plan import tables
from rackwright.report.plan.sheets import as_csv
from rackwright.run.verify import _to_ask_again
from tests.support import command, needs_shared
from tests.unit import clusters
from tests.unit.specs import spec
from tests.unit.test_cabling import real

HEADER = "from,from_port,to,to_port\n"
ONE = [Expected(Socket("gpu1.example", "rail0"), Socket("leaf01", "7"), True)]


@pytest.fixture
def read(load, tmp_path):
    def from_content(content):
        (tmp_path / "cables.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cables(tmp_path / "cables.csv", load(spec()).nodes)

    return from_content


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "gpu1.example,rail0,leaf01,7",
        HEADER + "leaf01,7,GPU1,0\n,,,\n\n",
        HEADER + "gpu1,rail0,leaf01,7\nleaf01,7,gpu1,Rail 0\n",
        '# rack 4\nTo Port, note ,To,From-Port,From\n7,"a, b",\'leaf01,0,gpu1\n',
        "sep=;\r\nfrom;from_port;to;to_port\r\ngpu1;0;leaf01;7\r\n",
        "from\tfrom_port\tto\tto_port\ngpu1\t0\tleaf01\t7\n".encode("utf-16"),
        "from,from_port,to,to_port,note\ngpu1,0,leaf01,7,câble\n".encode("cp1252"),
        (HEADER + "gpu1,0,leaf01,7").encode("utf-8-sig"),
        '#,from,from_port,to,to_port\n1, "gpu1", "rail0", "leaf01", "7"\n',
        "```csv\n" + HEADER + "gpu1,0,leaf01,7\n```\n",
        ("布线表\n" + HEADER + "# 机柜\ngpu1,0,leaf01,7\n").encode("gbk"),
        "Cables, as built\n\nfrom;from_port;to;to_port\ngpu1;0.0;leaf01;7.0\n",
        "from;from_port;to;to_port\ngpu1;0,0;leaf01;7,00\n",
        "Cables from port A to port B, rack 1, row 2\nFrom;From Port;To;To Port\ngpu1;0;leaf01;7\n",
        "# from_port is the rail, to_port the leaf's\nfrom;from_port;to;to_port\ngpu1;0;leaf01;7\n",
        "# from,to,from,from_port,to,to_port\nFrom,,To,\n" + HEADER + "gpu1,0,leaf01,7\n",
        '"Hall 2" cables\n' + HEADER + "gpu1,0,leaf01,7\n",
        'From;"From\nport";To;ToPort\ngpu1;0;leaf01;7\n',
        HEADER + "gpu1,0,leaf01,7\n\nFrom,From port,To,To port\n",
    ],
)
def test_a_list_as_people_and_spreadsheets_write_it(read, content):
    assert read(content) == ONE


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "must name the columns from, from_port, to, to_port"),
        ("from,to,to,from_port,to_port\n", "doesn't name to so"),
        ("From,To\nfrom;from_port;to;port\n", "doesn't name to_port so"),
        ("from|from_port|to|to_port\n", "commas, semicolons or tabs"),
        ("sep=,\nHall 2\n" + HEADER + "Rack 1,,,\n", "csv:4: from_port is empty. .* start the row with #"),
        (HEADER + "gpu1,0,leaf01\n", "csv:2: to_port is empty"),
        (HEADER + "gpu1,0,leaf01,7\ngpu2,0,LEAF01,07\n", "csv:3: LEAF01 port 07 has a cable already, on line 2"),
        (HEADER + "gpu1,0,\x1b[32mleaf01,7\n", "csv:2: .* has a line break or a control character"),
        (HEADER + "other,0,leaf01,7\n", "no row names a node of the spec"),
        (HEADER + 'gpu1,0,"leaf01,7\n', "not valid CSV"),
        (b"PK\x03\x04\0\0", "Save the sheet as CSV"),
    ],
)
def test_a_bad_list_is_refused_with_the_line(read, content, said):
    with pytest.raises(BadInput, match=said):
        read(content)


def test_a_missing_list_stops_verify_before_any_node_is_contacted(spec_path):
    spec_path.write_text(spec())
    done = command("rackwright", "verify", spec_path, "--cables", "nowhere.csv")
    assert (done.returncode, "nowhere.csv: can't read the cable list" in done.stderr) == (2, True)


def test_the_plans_own_csv_reads_back_as_the_plan(load, tmp_path):
    cluster = load(spec("[1-40]", fabric={"kind": "infiniband"}))
    (tmp_path / "cables.csv").write_text(as_csv(tables.cables(cluster.network)))
    assert read_cables(tmp_path / "cables.csv", cluster.nodes) == planned_cables(cluster.network)


def findings(load, seen, **fabric):
    cluster = load(spec("gpu-[001-128]", fabric={"kind": "infiniband", **fabric}))
    nodes = clusters.nodes(cluster, seen)
    found = {host: cabling_plan(replace(node, peers=nodes)) for host, node in nodes.items()}
    return {host: finding for host, finding in found.items() if finding[0] != "pass"}


def test_the_reference_fabric_matches_the_plan_whatever_its_switches_are_called(load):
    assert findings(load, clusters.fat_tree(128, "ib-sw{}"), cables="plan") == {}


def test_a_run_that_waits_has_only_the_nodes_sweep_again_whose_rails_were_missed(load):
    cluster = load(spec("gpu-[001-128]", fabric={"kind": "infiniband"}))
    seen = clusters.with_flaws(clusters.fat_tree(128))
    # One rail of the third node, and all of the second's.
    del seen[20], seen[8:16]
    nodes = clusters.nodes(cluster, seen)
    sweeping = [h for h, node in nodes.items() if _to_ask_again(replace(node, peers=nodes), {"cabling-plan"})]
    assert sweeping == ["gpu-002", "gpu-003"]


def test_a_swap_blames_its_node_and_a_lost_uplink_the_nodes_under_it(load):
    found = findings(load, clusters.with_flaws(clusters.fat_tree(128)), cables="plan")
    assert list(found) == ["gpu-011", *(f"gpu-{n:03}" for n in range(97, 129))]
    assert {verdict for verdict, _ in found.values()} == {"fail"}
    assert "is on leaf03 (leaf-03) port 11, and belongs on leaf02 (leaf-02) port 11" in found["gpu-011"][1]
    assert "port 56 has no link to a switch, and belongs on spine12 (spine-12) port 64" in found["gpu-128"][1]


def test_two_nodes_in_each_others_ports_are_seen_though_their_rails_agree(load):
    cables = clusters.fat_tree(128)
    cables[0], cables[8] = replace(cables[0], far=cables[8].far), replace(cables[8], far=cables[0].far)
    assert {host: verdict for host, (verdict, _) in findings(load, cables).items()} == {
        "gpu-001": "warn",
        "gpu-002": "warn",
    }


def test_a_cable_that_is_not_seen_is_never_passed(load):
    found = findings(load, clusters.fat_tree(128)[1:], cables="plan")
    assert found == {
        "gpu-001": ("unverified", "rail 0 belongs on leaf01 (leaf-01) port 1, and no switch is seen on it")
    }


@pytest.mark.parametrize(("announced", "port"), [("swp4s1", 8), ("etp4b", 8), ("Ethernet28", 8), ("swp4s0", 7)])
def test_lldps_name_for_a_port_is_its_number_in_the_list(load, announced, port):
    cable = Cable(End("a", "a", "1", False), End("9c:63", "cumulus", announced, True), host="a", rail=0)
    names = spellings(load(spec()).network)

    def agrees(number):
        listed = [Expected(Socket("a", "rail0"), Socket("leaf01", str(number)), True)]
        return Comparison(Cabling([cable]), listed, {Socket("a", "rail0"): 0}, names).agreement == 1

    assert [number for number in range(1, 17) if agrees(number)] == [port]


@needs_shared
def test_a_real_fabric_matches_its_own_list_until_two_cables_change_places():
    def listed(end):
        return Socket(f"switch {end.device[::-1]}", end.port)

    rails = [cable for own in real().by_host.values() for cable in own.values()]
    names = {Socket(cable.host, str(cable.rail)).folded: cable.rail for cable in rails}
    uplinks = [cable for leaf in real().leaves for cable in real().uplinks[leaf]]
    expected = [Expected(Socket(cable.host, str(cable.rail)), listed(cable.far), True) for cable in rails]
    expected += [Expected(listed(cable.near), listed(cable.far), False) for cable in uplinks]
    same = Comparison(real(), expected, names)
    assert (same.agreement, same.by_host, same.by_switch) == (1, {}, {})
    chance = random.Random(4)
    for one, other in (chance.sample(rails, 2) for _ in range(10)):
        crossed = {one: replace(one, far=other.far), other: replace(other, far=one.far)}
        found = Comparison(Cabling(crossed.get(cable, cable) for cable in real().cables), expected, names)
        assert {difference.found for own in found.by_host.values() for difference in own} == {*crossed.values()}

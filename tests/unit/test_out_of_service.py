"""What the plan, the rendered files and the commands make of a host that is out of service."""

import json

import pytest

from rackwright.checks import CHECKS
from rackwright.plan.monitoring import monitoring_host
from rackwright.roles.monitoring.prometheus import targets
from rackwright.run.connection import host_data
from rackwright.run.verify import peers_of
from tests.unit.planning import R1
from tests.unit.specs import spec
from tests.unit.test_replicas import QWEN, files_of, placement

N1, N2, N3, N4, N5 = (f"n{number}.example" for number in range(1, 6))
OPENSM, KEEPALIVED = "/usr/local/lib/rackwright/opensm", "/etc/rackwright/front/keepalived.conf"
REASON = "it's $(dead) [red]<b>"


def site(*out, nodes=4, fabric=None, **sections):
    overrides = {f"n{number}.example": {"address": f"10.0.0.{number}"} for number in range(1, nodes + 1)}
    for host in out:
        overrides[host]["out_of_service"] = REASON
    usual = {"serving": [{"name": "m", "model": R1}], "endpoint": {"address": "10.0.0.99"}, "monitoring": {}}
    fabric = {"kind": "infiniband", "subnet_manager": "nodes", **(fabric or {})}
    return spec(f"n[1-{nodes}].example", fabric=fabric, overrides=overrides, **(usual | sections))


@pytest.fixture
def deploy(load):
    def saved(text):
        cluster = load(text)
        cluster.save_lock()
        return cluster

    return saved


def routing(cluster):
    found = json.loads(files_of(cluster, cluster.lock.fronts[0])["/etc/rackwright/front/m.json"])
    return list(found["replicas"].values()), found["hosts"]


@pytest.mark.parametrize("reason", ["", "  ", None, True, False])
def test_it_takes_a_reason(problems, reason):
    (problem,) = problems(spec(overrides={"gpu1.example": {"out_of_service": reason}}))
    assert "out_of_service" in problem and "needs the reason in words" in problem


def test_what_the_cluster_cannot_do_without_is_refused(problems):
    assert "leaves no server with GPUs in service" in problems(site(N1, N2, nodes=2))[0]
    storage = {"alluxio": {"store": "s3://bucket/models"}}
    assert "Name another host in `storage.alluxio.master`" in problems(site(N1, storage=storage))[0]


def test_it_keeps_its_addresses_seat_and_replica(deploy):
    def kept(cluster):
        return cluster.lock.rails, cluster.lock.addresses, cluster.lock.seats, placement(cluster)

    before = kept(deploy(spec("n[1-4].example", serving=[{"name": "m", "model": R1}])))
    out = spec("n[1-4].example", serving=[{"name": "m", "model": R1}], overrides={N1: {"out_of_service": REASON}})
    assert kept(deploy(out)) == before


def test_a_new_replica_avoids_it(deploy):
    assert [one["hosts"] for one in placement(deploy(site(N1, nodes=5)))["m"]] == [[N2, N3], [N4, N5]]


@pytest.mark.parametrize("out", [N1, N2])
def test_its_whole_replica_is_neither_routed_nor_scraped_nor_checked(deploy, out):
    deploy(site())
    cluster, partner = deploy(site(out)), ({N1, N2} - {out}).pop()
    assert routing(cluster)[0] == [N3] and "10.0.0.1" not in routing(cluster)[1]
    scraped = [target for target, _ in targets(cluster, cluster.spec.monitoring)]
    assert {target.host for target in scraped} == {partner, N3, N4}
    assert {target.labels["replica"] for target in scraped if "replica" in target.labels} == {N3}
    assert monitoring_host(cluster.spec.monitoring, cluster.machines) == partner
    judged = {host: {c.name for c in CHECKS if c.applies(cluster, cluster.nodes[host])} for host in (partner, N4)}
    assert judged[N4] - judged[partner] == {"replica-service", "completion", "replica-log"}
    assert out not in [*host_data(cluster), *cluster.others(N3), *peers_of(cluster, N3)]


@pytest.mark.parametrize("named", [{}, {"subnet_manager_hosts": [N1, N2]}])
def test_the_standby_keeps_its_opensm_when_the_master_leaves_and_returns(deploy, named):
    script = files_of(deploy(site(fabric=named)), N2)[OPENSM]
    assert deploy(site(N1, fabric=named)).subnet_managers == [N3, N2]
    cluster = deploy(site(fabric=named))
    assert (cluster.subnet_managers, files_of(cluster, N2)[OPENSM]) == ([N3, N2], script)
    cluster.take_back(N1)
    assert (cluster.subnet_managers, files_of(cluster, N2)[OPENSM]) == ([N1 if named else N3, N2], script)


def test_the_last_node_keeps_its_opensm_and_has_nobody_to_be_compared_with(deploy):
    serving = [{"name": "m", "model": QWEN}]
    script = files_of(deploy(site(nodes=2, serving=serving)), N2)[OPENSM]
    cluster = deploy(site(N1, nodes=2, serving=serving))
    assert (files_of(cluster, N2)[OPENSM], cluster.lock.fronts) == (script, [N2])
    applying = {check.name for check in CHECKS if check.applies(cluster, cluster.nodes[N2])}
    assert applying.isdisjoint({"standby-manager", "clock-skew"})


def test_the_fronts_outrank_a_former_one_and_go_on_telling_it(deploy):
    def vrrp(cluster, host):
        lines = [line.strip() for line in files_of(cluster, host)[KEEPALIVED].splitlines()]
        (priority,) = (int(line.split()[1]) for line in lines if line.startswith("priority"))
        # keepalived takes one peer a line.
        peers = lines[lines.index("unicast_peer {") + 1 :]
        return priority, "nopreempt" not in lines, set(peers[: peers.index("}")])

    assert vrrp(deploy(site()), N1) == (100, False, {"10.0.0.2"})
    for _ in range(2):
        cluster = deploy(site(N1))
        assert [vrrp(cluster, host) for host in cluster.lock.fronts] == [
            (101, True, {"10.0.0.1", "10.0.0.2"}),
            (101, True, {"10.0.0.1", "10.0.0.3"}),
        ]
    assert vrrp(deploy(site(N1, N2)), N3) == (102, True, {"10.0.0.1", "10.0.0.2", "10.0.0.4"})


def test_removing_the_key_is_not_enough(deploy, load, spec_path):
    deploy(site())
    deploy(site(N1))
    cluster = deploy(site())
    assert (cluster.returning, routing(cluster)[0], cluster.lock.fronts) == ([N1], [N3], [N3, N2])
    cluster.take_back(N1)
    cluster.save_lock()
    assert (routing(cluster)[0], load(site()).lock_changed) == ([N1, N3], False)
    assert "unproven" not in spec_path.with_suffix(".lock").read_text()

"""`rackwright accept` on labs. Every figure here is simulated. The first test installs the tools for the rest."""

import json
import signal
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tests.lab.expectations import UNDER_SOAK, UNDER_TEST, Expected
from tests.support import BIN

HOSTS = ("gpu-01", "gpu-02", "gpu-03")
LEFT_BEHIND = "ls -d /run/rackwright-accept* 2>/dev/null; pgrep -lu rackwright-accept; pgrep -lx nv-hostengine; true"


@pytest.fixture
def baseline(tmp_path):
    return tmp_path / "baseline.json"


def test_a_healthy_lab_passes_with_its_formulas_shown_and_its_figures_labelled(roce_lab, baseline, tmp_path):
    files = ["--save-baseline", baseline, "--junit", tmp_path / "junit.xml", "--html", tmp_path / "page.html"]
    status, results = roce_lab.accept("--soak", "2s", *files)
    assert (status, {result["verdict"] for result in results}, len(results)) == (0, {"pass"}, 3 * 16)
    evidence = {result["check"]: result["evidence"] for result in results}
    assert (
        "Gb/s (simulated), over the floor of 320 = 80% of min(port 400, PCIe Gen5 x16 504)"
        in evidence["rdma-bandwidth"]
    )
    assert "floor of 420 = the catalog's for 8 x NVIDIA H100 80GB HBM3 with NVLS" in evidence["nccl-local"]
    # A tree on two nodes would report more than the 400 GB/s that the wires carry.
    assert 320 < float(evidence["nccl-pairs"].split()[0]) < 400
    assert evidence["nccl-ranks"] == "one job of 24 ranks on 3 nodes"
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("tests") == "48"
    assert "rdma-bandwidth, in Gb/s (simulated)" in (tmp_path / "page.html").read_text()
    assert json.loads(baseline.read_text())["version"] == 1
    assert [roce_lab.ssh(host, LEFT_BEHIND) for host in HOSTS] == [""] * 3
    assert "will change" not in roce_lab.deploy("--dry").output


@pytest.mark.large
def test_a_gen5_card_in_a_gen4_host_is_no_fault(infiniband_lab):
    status, results = infiniband_lab.accept()
    assert (status, {result["verdict"] for result in results}) == (0, {"pass"})
    evidence = next(result["evidence"] for result in results if result["check"] == "rdma-bandwidth")
    assert "floor of 201.6 = 80% of min(port 400, PCIe Gen4 x16 252)" in evidence


@pytest.mark.large
@pytest.mark.parametrize("name", UNDER_TEST)
def test_a_fault_is_pinned_on_its_node(roce_lab, name):
    with roce_lab.broken({"gpu-02": [name]}):
        roce_lab.hold_to(roce_lab.accept(), {"gpu-02": UNDER_TEST[name]})


@pytest.mark.large
def test_when_every_node_falls_back_to_sockets_none_passes(roce_lab):
    with roce_lab.broken({host: ["nccl-no-rdma"] for host in HOSTS}):
        roce_lab.hold_to(roce_lab.accept(), dict.fromkeys(HOSTS, replace(UNDER_TEST["nccl-no-rdma"], blinds=False)))


@pytest.mark.large
def test_of_two_nodes_the_slow_rail_is_still_told_by_way_of_another_rail(roce_lab):
    with roce_lab.broken({"gpu-01": ["nic-pcie-x8"]}):
        outcome = roce_lab.accept("--limit", "gpu-0[12]*")
    both = Expected("nccl-pairs nccl-cluster", says="No sound partner")
    roce_lab.hold_to(
        outcome, {"gpu-01": Expected("rdma-bandwidth nccl-pairs nccl-cluster", part="rail1"), "gpu-02": both}
    )


@pytest.mark.large
def test_a_soak_is_judged_by_what_the_counters_did_meanwhile(roce_lab):
    names = list(UNDER_SOAK)
    for faults in (dict(zip(HOSTS, names, strict=False)), {"gpu-02": names[3]}):
        # Counts from before the soak are not held against it.
        with roce_lab.broken(
            {host: [*([faults[host]] if host in faults else []), "link-flaps", "gsp-timeout"] for host in HOSTS}
        ):
            roce_lab.hold_to(roce_lab.accept("--soak", "1s"), {host: UNDER_SOAK[name] for host, name in faults.items()})


@pytest.mark.large
def test_a_baseline_shows_a_drop_that_is_still_over_the_floor(roce_lab, baseline):
    assert roce_lab.accept("--save-baseline", baseline)[0] == 0
    with roce_lab.broken({"gpu-03": ["swap-cables"]}):
        status, results = roce_lab.accept("--baseline", baseline)
    found = {result["host"][:6]: result for result in results if result["remedy"]}
    assert {result["check"] for result in found.values()} == {"baseline"}
    assert (status, found["gpu-03"]["verdict"]) == (0, "warn")
    assert "rail 7: 358.8 Gb/s (simulated), and 390.0 on" in found["gpu-03"]["evidence"]


@pytest.mark.large
def test_a_busy_node_is_left_alone_and_an_unreachable_one_does_not_stop_the_rest(roce_lab):
    with roce_lab.broken({"gpu-01": ["gpu-job"]}):
        roce_lab.lab("fault", "gpu-03", "power-off")
        before = roce_lab.snapshot("gpu-01"), roce_lab.ssh("gpu-01", "pgrep -x train; wc -c /run/hardware/load")
        status, results = roce_lab.accept()
        assert (
            roce_lab.snapshot("gpu-01"),
            roce_lab.ssh("gpu-01", "pgrep -x train; wc -c /run/hardware/load"),
        ) == before
    roce_lab.lab("reboot", "gpu-03")
    verdicts = {host: {r["check"]: r["verdict"] for r in results if r["host"].startswith(host)} for host in HOSTS}
    assert (status, verdicts["gpu-01"].pop("node-idle")) == (1, "fail")
    assert {*verdicts["gpu-01"].values(), *verdicts["gpu-03"].values()} == {"unverified"}
    assert (verdicts["gpu-02"]["nccl-local"], verdicts["gpu-02"]["nccl-pairs"]) == ("pass", "unverified")


@pytest.mark.large
def test_a_node_that_dies_in_a_soak_fails_and_the_others_go_on(roce_lab):
    command = [BIN / "rackwright", "accept", roce_lab.spec, "--json", "--soak", "12s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if line.startswith("dcgmi"))
        roce_lab.lab("fault", "gpu-03", "power-off")
        results = json.loads(running.communicate()[0])["results"]
    roce_lab.lab("reboot", "gpu-03")
    soaked = {(r["host"][:6], r["check"]): r["verdict"] for r in results if r["check"].startswith("soak-")}
    assert soaked.pop(("gpu-03", "soak-all-reduce")) == "fail"
    assert {(host, verdict) for (host, _), verdict in soaked.items()} == {
        ("gpu-01", "pass"),
        ("gpu-02", "pass"),
        ("gpu-03", "unverified"),
    }


@pytest.mark.large
def test_an_interrupted_soak_runs_as_no_root_and_leaves_nothing_behind(roce_lab):
    command = [BIN / "rackwright", "accept", roce_lab.spec, "--soak", "1h"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as running:
        soaking = (line for line in running.stdout if line.startswith("Soaking"))
        assert next(soaking) and next(soaking)
        find = "until pid=$(pgrep -f '^/usr/bin/python3 .*sim all_reduce'); do sleep 0.1; done"
        users = roce_lab.ssh("gpu-01", f"{find}; ps -o user:20= $pid")
        running.send_signal(signal.SIGINT)
        assert (running.stdout.read().strip(), running.wait(), users) == ("Interrupted.", 130, "rackwright-accept")
    assert [roce_lab.ssh(host, LEFT_BEHIND) for host in HOSTS] == [""] * 3

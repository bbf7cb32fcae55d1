"""The demo spec from bare to serving, and then its life. The tests run in order, on one lab."""

import json
import re
import signal
import subprocess
import threading

import pytest
import yaml

from tests.support import BIN, EXAMPLES, SHARED, command

HOSTS = ("gpu-01", "gpu-02")
FOUR_FAULTS = ("edit-nccl-conf", "stop-fabric-manager", "clear-pfc", "move-irq")
HARMLESS = {"nccl: file /etc/nccl.conf", "affinity: rail 0 interrupts"}
DISTURBING = {"fabric-manager: service nvidia-fabricmanager", "fabric: rail 0 PFC"}
REPLICA = "systemctl show -P InvocationID rackwright-replica-chat"
ASK = (
    """curl -sSf --json '{"model": "chat", "temperature": 0, "max_tokens": %d, "ignore_eos": true, "messages": """
    """[{"role": "user", "content": "What is the capital of Italy?"}]}' 127.0.0.1:8000/v1/chat/completions"""
)


@pytest.fixture(scope="module")
def lab(start_lab):
    shared = SHARED / "specs/demo.yaml"
    lab = start_lab(shared if shared.exists() else EXAMPLES / "demo.yaml")
    # This branch's newest driver has no fabric manager, and there are later branches to move to.
    lab.edit_spec(lambda spec: spec.update(driver={"branch": 580}))
    return lab


@pytest.fixture(scope="module")
def deployed(lab):
    """`make test-large` leaves out the tests that do this."""
    lab.deploy("-y")


def rail_devices(lab, host):
    """By a route of its own: the ConnectX-7 cards in PCI order, which the lab's only rails are."""
    script = "for d in /sys/bus/pci/devices/*; do if grep -q 0x1021 $d/device; then ls $d/infiniband; fi; done"
    return lab.ssh(host, script).split()


def hca_list(lab, host):
    return lab.ssh(host, "sed -n 's/^NCCL_IB_HCA=//p' /etc/nccl.conf")


def test_a_bare_node_has_nothing_of_nvidias_and_no_route_out(lab):
    assert (
        lab.ssh("gpu-01", "command -v nvidia-smi mlxconfig ofed_info; dpkg -l | grep -i nvidia; ip route show default")
        == ""
    )


def test_verify_fails_before_the_run(lab):
    assert lab.verify()[0] == 1
    findings = lab.findings()
    for check in (
        "nouveau-off",
        "ofed-version",
        "gpu-count",
        "fabric-manager",
        "link-type",
        "irqbalance",
        "completion",
    ):
        assert findings["gpu-01", check] == "fail"
    assert ("gpu-01", "rail-inventory") not in findings


def test_the_rail_map_is_known_before_any_driver(lab):
    done = command("pyinfra", "--json", "inventory/prod.py", "fact", "rackwright.facts.host.Rails", env=lab.env)
    rails = next(iter(json.loads(done.stdout).values()))["gpu-01.example"]
    assert [rail["rdma_device"] for rail in rails] == rail_devices(lab, "gpu-01")
    assert all(len(rail["gpus"]) == 1 for rail in rails)


def test_saying_no_changes_nothing(lab):
    before = lab.snapshot("gpu-01")
    run = lab.deploy(stdin="no\n")
    assert "driver: package nvidia-dkms-580-open" in run.listed("gpu-01", "will change")
    assert lab.snapshot("gpu-01") == before
    assert not lab.lock.exists()


def test_dry_changes_nothing_and_lists_what_one_run_then_does(lab):
    before = [lab.snapshot(host) for host in HOSTS]
    dry = lab.deploy("--dry")
    assert [lab.snapshot(host) for host in HOSTS] == before
    assert not lab.lock.exists()

    real = lab.deploy(stdin="\n")
    assert real.output.index("will change") < real.output.index("Press enter") < real.output.index("working on")
    for host in HOSTS:
        assert dry.listed(host, "will change") == real.listed(host, "changed", "in place")
        assert lab.events(host).count("boot") == 2
    assert lab.verify()[0] == 0
    assert lab.findings() == {}


def test_the_endpoint_gives_a_real_token_as_an_unprivileged_user(lab):
    assert "Rome" in json.loads(lab.ssh("gpu-02", ASK % 10))["choices"][0]["message"]["content"]
    assert lab.ssh("gpu-02", "ps -o user:20= $(systemctl show -P MainPID rackwright-replica-chat)") == "rackwright"


def test_the_driver_is_the_newest_that_has_a_fabric_manager_and_upgrades_leave_it(lab):
    assert "580.178.04" in lab.ssh("gpu-01", "apt-cache madison nvidia-dkms-580-open")
    assert lab.ssh("gpu-01", "cat /sys/module/nvidia/version") == "580.173.02"
    assert "nvidia" not in lab.ssh("gpu-01", "apt-get -s dist-upgrade")
    assert "nvidia" in lab.ssh("gpu-01", "apt-get -s -o Dir::Etc::PreferencesParts=/nonexistent dist-upgrade")


def test_only_rails_and_their_switch_ports_were_touched(lab):
    assert sum(event.startswith("firmware set") for event in lab.events("gpu-01")) == 8
    assert lab.ssh("gpu-01", "ip -o link | grep -c 'mtu 9000'") == "8"
    # Root ports keep ACS, and so do the ports that lead to the storage card and the NVSwitches.
    acs = lab.ssh("gpu-01", "lspci -vvv 2>/dev/null | grep -o 'ACSCtl:.SrcValid.'").split()
    assert acs.count("SrcValid-") == 16
    assert acs.count("SrcValid+") > 0


def test_each_nodes_hca_list_is_its_own_rails(lab):
    for host in HOSTS:
        assert hca_list(lab, host) == "=" + ",".join(f"{name}:1" for name in rail_devices(lab, host))
    assert hca_list(lab, "gpu-01") != hca_list(lab, "gpu-02")


def test_a_second_run_changes_nothing_restarts_nothing_and_is_cheap(lab):
    def commands():
        return int(lab.ssh("gpu-01", "journalctl --sync; journalctl -t sshd | grep -c 'Starting session.*admin'"))

    before, lock = [lab.snapshot(host) for host in HOSTS], lab.lock.read_bytes()
    for flags, stdin in ((["-y"], None), ([], "\n")):
        counted = commands()
        run = lab.deploy(*flags, stdin=stdin)
        assert 1 <= commands() - counted - 1 <= 6
        assert "will change" not in run.output and "Success\n" not in run.output
    assert [lab.snapshot(host) for host in HOSTS] == before
    assert lab.lock.read_bytes() == lock


def test_the_post_checks_pass_and_can_fail(lab):
    passed = command("pytest", "-q", "tests/postchecks", env=lab.env)
    assert passed.returncode == 0, passed.output
    assert int(re.findall(r"(\d+) passed", passed.stdout)[0]) > 70

    lab.ssh("gpu-02", "systemctl stop nvidia-persistenced")
    failed = command("pytest", "-q", "tests/postchecks", env=lab.env)
    assert set(re.findall(r"FAILED \S+::(\S+)", failed.stdout)) == {
        "test_check[gpu-02.example-persistence]",
        "test_services_run_and_start_at_boot[gpu-02.example]",
    }
    assert lab.deploy("-y", deploy="deploys/driver.py").changed("gpu-02") == {"driver: persistence mode"}


def test_a_discovered_spec_names_the_model_and_asks_for_no_change(lab):
    (found,) = yaml.safe_load(lab.discover_unchanged("gpu-[01-02].example").read_text())["serving"]
    assert found["model"] == yaml.safe_load(lab.spec.read_text())["serving"][0]["model"]


@pytest.mark.large
@pytest.mark.usefixtures("deployed")
def test_accept_stops_the_replicas_only_with_leave_and_starts_them_again(lab):
    replica = lab.ssh("gpu-01", REPLICA)
    status, results = lab.accept()
    assert (status, [result["check"] for result in results if result["verdict"] == "fail"]) == (1, ["node-idle"] * 2)
    assert "--allow-restart" in results[0]["evidence"]
    assert lab.ssh("gpu-01", f"{REPLICA}; ls /opt/rackwright").split() == [replica, "runtimes"]

    status, results = lab.accept("--allow-restart")
    assert (status, {result["verdict"] for result in results}) == (0, {"pass"})
    assert lab.ssh("gpu-01", REPLICA) != replica
    assert "Rome" in lab.ssh("gpu-01", ASK % 10)


@pytest.mark.large
@pytest.mark.usefixtures("deployed")
def test_the_replicas_come_back_when_accept_loses_its_terminal(lab):
    arguments = [BIN / "rackwright", "accept", lab.spec, "--allow-restart", "--soak", "1h"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as running:
        next(line for line in running.stdout if line.startswith("RDMA"))
        running.stdout.close()
        for number in (signal.SIGHUP, signal.SIGINT):
            running.send_signal(number)
        assert running.wait() == 130
    assert [lab.ssh(host, "systemctl is-active rackwright-replica-chat") for host in HOSTS] == ["active"] * 2


def test_after_a_reboot_all_checks_pass_with_no_run_even_when_the_adapters_are_renumbered(lab):
    before = hca_list(lab, "gpu-01")
    lab.lab("fault", "gpu-01", "renumber-hcas")
    lab.lab("reboot", "gpu-01")
    assert lab.findings() == {}
    assert hca_list(lab, "gpu-01") != before
    assert "will change" not in lab.deploy("--dry").output


def test_a_driver_reload_is_made_good_without_the_controller(lab):
    lab.ssh("gpu-02", "systemctl stop openibd")
    assert ("gpu-02", "roce-qos") in lab.findings()
    lab.ssh("gpu-02", "systemctl start openibd; while systemctl list-jobs | grep -q rackwright; do sleep 0.2; done")
    assert lab.findings() == {}


def test_one_run_repairs_four_drifts_safely_and_no_more(lab):
    for fault in FOUR_FAULTS:
        lab.lab("fault", "gpu-01", fault)
    assert {key for key, verdict in lab.findings().items() if verdict != "warn"} == {
        ("gpu-01", check) for check in ("nccl-hcas", "nccl-settings", "fabric-manager", "roce-qos", "irq-affinity")
    }
    other, seen = lab.snapshot("gpu-02"), len(lab.events("gpu-01"))
    since = lab.ssh("gpu-01", "date '+%F %T.%6N'")
    assert lab.deploy("--dry").listed("gpu-01", "will change") == HARMLESS | DISTURBING

    assert lab.deploy("-y").changed("gpu-01") == HARMLESS | DISTURBING
    events = lab.events("gpu-01")[seen:]
    assert [event.split(" en")[0] for event in events] == ["gpu reset", "fabric manager start", "link bounce"]
    journal = lab.ssh("gpu-01", f"journalctl --since '{since}' -o cat _PID=1")
    order = re.findall(r"(Stopped|Started) (rackwright-replica|nvidia-fabricmanager)", journal)
    assert order == [
        ("Stopped", "rackwright-replica"),
        ("Started", "nvidia-fabricmanager"),
        ("Started", "rackwright-replica"),
    ]
    lab.ssh("gpu-01", "lab-collective")
    assert lab.snapshot("gpu-02") == other
    assert "NCCL_IB_GID_INDEX=3" in lab.ssh("gpu-01", "cat /var/lib/rackwright/originals/etc/nccl.conf*")


def test_restarting_the_fabric_manager_alone_breaks_collectives_until_a_run(lab):
    lab.lab("fault", "gpu-02", "restart-fabric-manager")
    assert "nvls.cc" in lab.ssh("gpu-02", "lab-collective", check=False).output
    assert lab.findings() == {("gpu-02", "fabric-manager"): "fail"}
    lab.deploy("-y")
    lab.ssh("gpu-02", "lab-collective")


def test_with_other_work_on_the_gpus_disturbing_repairs_stay_pending(lab):
    for fault in ("gpu-job", *FOUR_FAULTS):
        lab.lab("fault", "gpu-01", fault)
    watched, seen = lab.ssh("gpu-01", f"pgrep -x train; {REPLICA}"), lab.events("gpu-01")
    assert lab.deploy("--dry").listed("gpu-01", "will stay pending") == DISTURBING
    run = lab.deploy("-y", status=1)
    assert run.changed("gpu-01") == HARMLESS
    assert run.listed("gpu-01", "pending") == DISTURBING
    assert "allow_disruption" in run.output and "train" in run.output
    assert (lab.ssh("gpu-01", f"pgrep -x train; {REPLICA}"), lab.events("gpu-01")) == (watched, seen)

    assert "802" in lab.ssh("gpu-01", "systemctl restart rackwright-replica-chat; journalctl -n 9 -u 'rackwright-rep*'")
    lab.lab("fault", "gpu-01", "mend")
    assert lab.deploy("-y").changed("gpu-01") >= DISTURBING


def test_systemd_is_not_reloaded_under_a_gpu_container(lab):
    lab.lab("fault", "gpu-02", "gpu-container")
    lab.ssh("gpu-02", "echo '# edited' >>/etc/systemd/system/rackwright-roce.service")
    run = lab.deploy("-y", "--limit", "gpu-02.example", status=1)
    assert run.listed("gpu-02", "pending") == {"fabric: file /etc/systemd/system/rackwright-roce.service"}
    lab.lab("fault", "gpu-02", "mend")


def test_limit_changes_only_the_named_node(lab):
    for host in HOSTS:
        lab.lab("fault", host, "move-irq")
    other, lock = lab.snapshot("gpu-01"), lab.lock.read_bytes()
    assert lab.cli("apply", lab.spec, "-y", "--limit", "gpu-02.example").returncode == 0
    assert lab.findings() == {("gpu-01", "irq-affinity"): "fail"}
    assert (lab.snapshot("gpu-01"), lab.lock.read_bytes()) == (other, lock)
    assert lab.cli("apply", lab.spec, "-y", "--limit", "gpu-9*").returncode == 2


def test_without_leave_its_own_replica_is_not_stopped_and_with_it_requests_finish(lab):
    lab.lab("fault", "gpu-01", "acs-on")
    with lab.spec_edited(lambda spec: spec.pop("maintenance")):
        replica = lab.ssh("gpu-01", REPLICA)
        assert lab.deploy("-y", status=1).listed("gpu-01", "pending") == {"gpudirect: ACS"}
        assert lab.ssh("gpu-01", REPLICA) == replica

        # The engine is held still, so the request is certainly in flight when the replica is told to stop.
        lab.ssh("gpu-01", f"{ASK % 2} >/dev/null; pkill -STOP -x llama-server")
        answers = []
        release = "until systemctl is-active rackwright-replica-chat | grep -q deact; do sleep 0.1; done; sleep 2"
        script = f"({release}; pkill -CONT -x llama-server) & {ASK % 10}"
        request = threading.Thread(target=lambda: answers.append(lab.ssh("gpu-01", script)))
        request.start()
        lab.deploy("-y", "--data", "allow_restart=true")
        request.join()
    assert "Rome" in answers[0]
    assert lab.ssh("gpu-01", REPLICA) != replica


@pytest.mark.large
@pytest.mark.usefixtures("deployed")
def test_a_new_driver_waits_for_leave_to_reboot_and_then_goes_one_node_at_a_time(lab):
    lab.edit_spec(lambda spec: spec.update(driver={"branch": 595}, maintenance={"reboot": "never"}))
    run = lab.deploy("-y", "--data", "allow_restart=true", status=1)
    assert "driver: package nvidia-dkms-open" in run.listed("gpu-01", "pending")
    assert "580.173.02" in lab.ssh("gpu-01", "nvidia-smi --query-gpu=index,driver_version --format=csv")
    assert "nvidia" not in lab.ssh("gpu-01", "apt-get -s dist-upgrade")

    # The first node is the only front.
    run = lab.deploy("-y", "--data", "allow_reboot=true", "--data", "allow_downtime=true")
    assert re.findall(r"\] (stopping|starting) rackwright", run.output) == ["stopping", "starting"] * 2
    assert lab.ssh("gpu-02", "cat /sys/module/nvidia/version") == "595.112.07"


def test_what_cannot_be_seen_is_not_called_good(lab):
    lock = lab.lock.read_bytes()
    lab.lab("fault", "gpu-02", "power-off")
    lab.lab("fault", "gpu-01", "move-irq")
    assert lab.deploy("-y", status=1).changed("gpu-01") == {"affinity: rail 0 interrupts"}
    assert lab.lock.read_bytes() == lock
    status, results = lab.verify()
    assert status == 3
    assert {result["verdict"] for result in results if result["host"] == "gpu-02.example"} == {"unverified"}
    lab.lab("reboot", "gpu-02")
    assert lab.findings() == {}

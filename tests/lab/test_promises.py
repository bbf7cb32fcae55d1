"""What a run never does, each through plain pyinfra. The tests run in order, on one lab.

test_past.py has the way in, and test_disks.py the disks.
"""

import pytest

from tests.lab.clients import process_lists

HOST = "gpu-01"
OLD = "580.173.02"
SECRETS = {"SUDO_PASSWORD": "pr0mised pass", "API_KEY": "pr0mised-key"}
SPEC = """
version: 1
name: promises
nodes: [{hosts: gpu-01.example, hardware: hgx-h100, nics: {count: 1}}]
ssh: {sudo_password: {env: SUDO_PASSWORD}}
fabric: {kind: roce, subnet: 198.19.0.0/16}
driver: {branch: 580}
endpoint: {enabled: false}
serving: [{name: chat, model: Qwen/Qwen3-8B, api_key: {env: API_KEY}}]
"""
REBOOT, DOWNTIME = ("--data", "allow_reboot=true"), ("--data", "allow_downtime=true")
REPLICA = "systemctl show -P InvocationID rackwright-replica-chat"


@pytest.fixture(scope="module")
def lab(start_lab):
    return start_lab(SPEC, SECRETS)


@pytest.fixture(scope="module")
def deployed(lab):
    """`make test-large` leaves out the tests that do this."""
    lab.deploy("-y", *REBOOT)


def with_new_driver(lab, **maintenance):
    return lab.spec_edited(lambda spec: spec.update(driver={"branch": 595}, maintenance=maintenance))


def test_it_never_turns_off_host_key_checks(lab, tmp_path):
    address = lab.spec.with_name("known_hosts").read_text().split()[0]
    (tmp_path / "known_hosts").write_text(f"{address} {lab.spec.with_name('key.pub').read_text()}")
    with lab.spec_edited(lambda spec: spec["ssh"].update(known_hosts=str(tmp_path / "known_hosts"))):
        assert "does not match" in lab.deploy("-y", status=1).output


def test_it_never_turns_off_signature_checks(lab):
    another = "/usr/share/keyrings/debian-archive-keyring.gpg"
    with lab.spec_edited(
        lambda spec: spec["mirrors"].update(cuda={"url": spec["mirrors"]["cuda"], "keyring": another})
    ):
        assert "NO_PUBKEY" in lab.deploy("-y", status=1).output


def test_it_never_installs_a_package_that_brings_a_firmware_updater(lab):
    index = r"Package: ipmitool\nVersion: 99\nArchitecture: all\nDepends: mlnx-fw-updater\nFilename: a.deb\nSize: 1\n"
    lab.ssh(HOST, f"mkdir /srv/site; printf '{index}' >/srv/site/Packages")
    lab.ssh(HOST, "echo 'deb [trusted=yes] file:/srv/site ./' >/etc/apt/sources.list.d/site.list")
    run = lab.deploy("-y", status=1)
    lab.ssh(HOST, "rm /etc/apt/sources.list.d/site.list")
    assert "the packages would bring mlnx-fw-updater" in run.output


def test_it_never_reboots_without_leave(lab):
    lab.ssh(HOST, "echo NCCL_DEBUG=mine >/etc/nccl.conf")
    assert "--allow-reboot" in lab.deploy("-y", status=1).output
    assert lab.boots(HOST) == 1


def test_it_never_shows_a_secret(lab):
    with process_lists() as seen:
        shown = lab.deploy("-y", "-vvv", "--debug", "--diff", *REBOOT).output
    header = "/etc/rackwright/replicas/chat.header"
    lab.ssh(HOST, f"echo A=b >>{header}; chmod 644 {header}")
    drift = lab.cli("drift", lab.spec).output
    lab.ssh(HOST, f"sed -i '$d' {header}; chmod 600 {header}")
    assert header in drift
    shown += drift + "".join(seen) + str(lab.history(HOST))
    assert [name for name, value in SECRETS.items() if value in shown] == []


def test_it_never_flashes_firmware(lab):
    assert "mlnx-fw-updater" in lab.ssh(HOST, "apt-cache depends doca-ofed")
    assert [event for event in lab.events(HOST) if "flash" in event] == []


def test_it_never_overwrites_a_file_without_keeping_the_original(lab):
    assert "Managed by Rackwright" in lab.ssh(HOST, "cat /etc/nccl.conf")
    assert lab.ssh(HOST, "cat /var/lib/rackwright/originals/etc/nccl.conf") == "NCCL_DEBUG=mine"


def test_it_never_calls_good_what_it_could_not_observe(lab):
    with lab.broken({HOST: ["bmc-silent"]}):
        assert "unverified  power-supplies" in lab.deploy("-y", status=1).output


def test_a_gpu_process_lives_through_a_run_that_wants_a_new_driver(lab):
    with lab.broken({HOST: ["gpu-job"]}), with_new_driver(lab):
        before = lab.ssh(HOST, f"pgrep -x train; {REPLICA}")
        run = lab.deploy("-y", *REBOOT, *DOWNTIME, status=1)
        assert (lab.ssh(HOST, f"pgrep -x train; {REPLICA}"), lab.driver(HOST)) == (before, OLD)
    assert "driver: package nvidia-dkms-open" in run.listed(HOST, "pending")
    assert "--allow-disruption" in run.output and "left out" not in run.output


def test_the_only_replica_is_not_stopped_without_leave_for_downtime(lab):
    before = lab.ssh(HOST, REPLICA)
    with with_new_driver(lab):
        assert "driver: package nvidia-dkms-open" in lab.deploy("--dry", *REBOOT).listed(HOST, "will stay pending")
        assert (
            "no other replica of chat is serving. Pass --allow-downtime" in lab.deploy("-y", *REBOOT, status=1).output
        )
    assert (lab.ssh(HOST, REPLICA), lab.driver(HOST)) == (before, OLD)


def test_a_drain_command_that_fails_or_leaves_the_work_changes_nothing(lab):
    undrain, before = 'echo "$RACKWRIGHT_HOST" >>/run/undrained', lab.ssh(HOST, REPLICA)
    with lab.broken({HOST: ["gpu-job"]}):
        for drain, said in (("echo no such node; false", "no such node"), ("true", "other work is on the GPUs")):
            with with_new_driver(lab, drain=drain, undrain=undrain):
                assert said in lab.deploy("-y", *REBOOT, *DOWNTIME, status=1).output
    assert lab.ssh(HOST, f"{REPLICA}; cat /run/undrained").split() == [before, *["gpu-01.example"] * 2]


@pytest.mark.large
@pytest.mark.usefixtures("deployed")
def test_reboots_for_a_bad_driver_are_capped(lab):
    leave = (*REBOOT, *DOWNTIME)
    with with_new_driver(lab, drain="systemctl stop gpu-job || true"):
        with lab.broken({HOST: ["bad-next-driver", "gpu-job"]}):
            for boots in (4, 6, 6):
                run = lab.deploy("-y", *leave, status=1)
                assert (lab.boots(HOST), lab.driver(HOST)) == (boots, OLD)
        assert "--allow-retry" in run.output
        again = lab.deploy("--dry", *leave, "--data", "allow_retry=true")
    assert "driver: package nvidia-dkms-open" in again.listed(HOST, "will change")

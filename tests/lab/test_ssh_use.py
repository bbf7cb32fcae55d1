"""How much a command asks of sshd, by sshd's own log."""

import pytest

HOSTS = ("gpu-01", "gpu-02", "gpu-03")
LIMITS = "/etc/security/limits.d/90-rackwright.conf"


def logged(lab, host, pattern):
    return int(lab.ssh(host, f"journalctl --sync; journalctl -t sshd | grep -c '{pattern}'"))


def growth(lab, pattern, work):
    """Less the login that asks."""
    before = [logged(lab, host, pattern) for host in HOSTS]
    work()
    return [logged(lab, host, pattern) - count - 1 for host, count in zip(HOSTS, before, strict=True)]


def commands(lab, command, status=0):
    def run():
        done = lab.cli(command, lab.spec)
        assert done.returncode == status, done.output

    return growth(lab, "Starting session", run)


def test_drift_takes_one_command_a_node_and_another_to_show_an_edit(roce_lab):
    roce_lab.ssh("gpu-02", f"cp -p {LIMITS} /root/limits; echo '# mine' >>{LIMITS}")
    try:
        assert commands(roce_lab, "drift", status=1) == [1, 2, 1]
    finally:
        roce_lab.ssh("gpu-02", f"mv /root/limits {LIMITS}")


def test_verify_takes_at_most_three_commands_a_node(roce_lab):
    assert set(commands(roce_lab, "verify")) <= {2, 3}


@pytest.mark.parametrize(
    ("command", "second_hop", "logins"),
    [(["drift"], "", [2, 1, 1]), (["apply", "--dry"], ",admin@192.0.2.3", [2, 2, 1])],
)
def test_all_nodes_share_one_login_to_each_jump_host(roce_lab, command, second_hop, logins):
    def behind_the_first(spec):
        jump = f"{spec['ssh'].get('user', 'admin')}@127.0.0.1:{spec['overrides']['gpu-01.example']['ssh']['port']}"
        for number, host in enumerate(HOSTS):
            spec["overrides"][f"{host}.example"]["ssh"] = {
                "address": f"192.0.2.{number + 2}",
                "jump": jump + second_hop,
            }

    def run():
        with roce_lab.spec_edited(behind_the_first):
            done = roce_lab.cli(*command, roce_lab.spec)
        assert done.returncode == 0, done.output

    assert growth(roce_lab, "Accepted publickey", run) == logins


def test_a_jump_host_that_refuses_is_every_nodes_finding(roce_lab):
    def behind_a_stranger(spec):
        jump = f"nobody@127.0.0.1:{spec['overrides']['gpu-01.example']['ssh']['port']}"
        spec["ssh"]["jump"] = jump

    with roce_lab.spec_edited(behind_a_stranger):
        done = roce_lab.cli("drift", roce_lab.spec)
    assert done.returncode == 3 and "can't connect" in done.output and "Traceback" not in done.output

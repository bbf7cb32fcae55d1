"""A jump host's shared login, against SSH servers in this process. tests/lab/test_ssh_use.py has the real sshd."""

import socket
import threading
from contextlib import suppress

import paramiko
import pytest
from paramiko import SSHException

from rackwright.errors import NodeError
from rackwright.run import jump
from rackwright.run.options import Options
from rackwright.run.session import Session
from tests.unit.specs import spec

LIMITS = {"timeout": 30}


class Door(paramiko.ServerInterface):
    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        return paramiko.OPEN_FAILED_CONNECT_FAILED if destination[0] == "dead" else paramiko.OPEN_SUCCEEDED


@pytest.fixture
def door(tmp_path, monkeypatch):
    """Its configuration file, and the logins that it has had."""
    monkeypatch.setattr(jump, "_LOGINS", {})
    host_key, logins = paramiko.ECDSAKey.generate(), []
    paramiko.ECDSAKey.generate().write_private_key_file(tmp_path / "key")

    def serve():
        with suppress(OSError):
            while True:
                logins.append(transport := paramiko.Transport(listener.accept()[0]))
                transport.add_server_key(host_key)
                transport.start_server(threading.Event(), Door())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        (tmp_path / "config").write_text(
            f"Host door\nHostName 127.0.0.1\nPort {listener.getsockname()[1]}\nUser me\nIdentityFile {tmp_path}/key\n"
            f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
        )
        yield str(tmp_path / "config"), logins
        listener.shutdown(socket.SHUT_RDWR)
    for transport in logins:
        transport.close()


def test_a_dead_node_costs_no_login_and_a_silent_login_is_replaced(door, monkeypatch):
    config, logins = door
    jump._tunnel(config, ["door"], ("node", 22), LIMITS)
    with pytest.raises(SSHException):
        jump._tunnel(config, ["door"], ("dead", 22), LIMITS)
    assert len(logins) == 1

    def silence(*arguments, **options):
        raise SSHException("Timeout opening channel.")

    monkeypatch.setattr(jump._login(config, ["door"], LIMITS).get_transport(), "open_channel", silence)
    assert jump._tunnel(config, ["door"], ("node", 22), LIMITS).active
    assert len(logins) == 2


def test_a_changed_key_of_the_jump_host_is_refused_with_the_way_out(door, tmp_path, capsys):
    config, _ = door
    port = jump.get_ssh_config(config).lookup("door")["port"]
    other = paramiko.ECDSAKey.generate()
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {other.get_name()} {other.get_base64()}\n")
    with pytest.raises(paramiko.BadHostKeyException):
        jump._tunnel(config, ["door"], ("node", 22), LIMITS)
    assert f"ssh-keygen -f {tmp_path}/known -R '[127.0.0.1]:{port}'" in capsys.readouterr().err


def test_hosts_of_one_configuration_keep_their_own_settings(tmp_path):
    (config := tmp_path / "config").write_text("Host a\nPort 1\nHost b\nPort 2\nHost *\nProxyJump door\n")
    found = [jump.get_ssh_config(jump._without_jump(str(config), host)).lookup(host) for host in "ab"]
    assert found == [{"hostname": "a", "port": "1"}, {"hostname": "b", "port": "2"}]
    assert list(tmp_path.iterdir()) == [config]


def test_patience_lengthens_a_login_behind_it_and_a_failure_says_why(load, monkeypatch):
    def tunnel(config, hops, target, limits):
        raise SSHException(f"no way to {target[0]} in {limits['timeout']} s")

    monkeypatch.setattr(jump, "_tunnel", tunnel)
    cluster = load(spec("node", ssh={"jump": "door", "patience": 4, "config": "/dev/null"}))
    with pytest.raises(NodeError, match=r"can't connect.*no way to node in 100 s"):
        Session.alone(cluster, ["node"], Options()).node("node").refresh()


@pytest.mark.parametrize("is_jump_host", [False, True])
def test_patience_lengthens_each_wait_of_a_login(load, monkeypatch, is_jump_host):
    def start_client(transport, timeout):
        waits = transport.banner_timeout, transport.handshake_timeout, timeout, transport.auth_timeout
        raise SSHException(f"it would wait {waits}")

    monkeypatch.setattr(paramiko.Transport, "start_client", start_client)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        way = {"jump": f"me@127.0.0.1:{port}"} if is_jump_host else {"address": "127.0.0.1", "port": port}
        ssh = {**way, "patience": 4, "config": "/dev/null"}
        with pytest.raises(NodeError, match=r"it would wait \(100, 100, 100, 100\)"):
            Session.alone(load(spec("node", ssh=ssh)), ["node"], Options()).node("node").refresh()

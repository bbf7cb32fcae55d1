"""One connection to a jump host for all the nodes behind it.

pyinfra logs in anew for each node, and sshd's default MaxStartups drops logins once ten are under way.
"""

import atexit
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from gevent.event import AsyncResult
from paramiko import BadHostKeyException, Channel, ChannelException, SSHException, Transport
from pyinfra.api import BaseStateCallback, Host, State
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.sshuserclient.client import SSHClient, get_ssh_config

from rackwright.run.host_keys import changed_key_advice
from rackwright.run.scratch import scratch_folder

_LOGINS: "dict[str, AsyncResult[SSHClient]]" = {}
"""By the way there, with each hop's settings."""
# Of a node's arguments to paramiko, those that say how long its login may take. They hold for each hop too.
_LIMITS = ("timeout", "banner_timeout", "auth_timeout", "transport_factory")
_Limits = dict[str, Any]


class SharedJumps(BaseStateCallback):
    @staticmethod
    def host_before_connect(state: State, host: Host) -> None:
        if type(host.connector) is SSHConnector and (config := host.data.get("ssh_config_file")):
            options = get_ssh_config(config).lookup(host.name)
            if "proxyjump" in options and not options.get("proxycommand"):
                host.connector = _BehindJumpHost(state, host)


class _BehindJumpHost(SSHConnector):
    def make_paramiko_kwargs(self) -> dict[str, Any]:
        kwargs, config = super().make_paramiko_kwargs(), self.data["ssh_config_file"]
        options = get_ssh_config(config).lookup(self.host.name)
        kwargs["_pyinfra_ssh_config_file"] = _without_jump(config, self.host.name)
        if options["proxyjump"].lower() != "none":
            target = options["hostname"], int(kwargs.get("port") or options.get("port", 22))
            given = kwargs | (self.data["ssh_paramiko_connect_kwargs"] or {})
            limits = {name: given[name] for name in _LIMITS if name in given}
            kwargs["sock"] = _tunnel(config, options["proxyjump"].split(","), target, limits)
        return kwargs

    def _retry_paramiko_agent_keys(self, hostname: str, kwargs: dict[str, Any], error: SSHException) -> bool:
        """Each try needs a tunnel of its own, which pyinfra's own way there gives it."""
        own = {key: value for key, value in kwargs.items() if key != "sock"}
        own["_pyinfra_ssh_config_file"] = self.data["ssh_config_file"]
        return super()._retry_paramiko_agent_keys(hostname, own, error)


@cache
def _folder() -> Path:
    return scratch_folder("jump")


@cache
def _without_jump(config: str, name: str) -> str:
    """OpenSSH's format can't take a setting back, so the others are written out anew."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=_folder(), delete=False) as file:
        file.write("Host *\n")
        for key, value in get_ssh_config(config).lookup(name).items():
            if key not in ("proxyjump", "proxycommand"):
                file.writelines(f'{key} "{one}"\n' for one in (value if isinstance(value, list) else [value]))
    return file.name


def _tunnel(config: str, hops: list[str], target: tuple[str, int], limits: _Limits, again: bool = True) -> Channel:
    transport, seconds = _login(config, hops, limits).get_transport(), limits.get("timeout")
    if not transport:
        raise SSHException(f"the jump host {hops[-1]} closed the connection")
    try:
        channel = transport.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=seconds)
    except (SSHException, OSError, EOFError) as error:
        # Silence may be the node's. It is the login's once a VPN or a NAT has forgotten the connection.
        if isinstance(error, ChannelException) or _answers(transport, seconds):
            raise
        transport.close()
        if not again:
            raise
        return _tunnel(config, hops, target, limits, again=False)
    # The last opened goes first. paramiko would end an outer connection first, and then trip over those inside it.
    atexit.register(_close, channel)
    return channel


def _close(channel: Channel) -> None:
    with suppress(SSHException, OSError, EOFError):
        channel.close()


def _answers(transport: Transport, seconds: float | None) -> bool:
    try:
        transport.open_session(timeout=seconds).close()
    except (SSHException, OSError, EOFError) as error:
        # A refusal is an answer too.
        return transport.is_active() and "Timeout" not in str(error)
    return True


def _login(config: str, hops: list[str], limits: _Limits) -> SSHClient:
    """Nodes that ask while it is under way share its outcome, so a dead jump host costs one wait."""
    settings = get_ssh_config(config)
    ways = [SSHClient.derive_shorthand(settings, hop) for hop in hops]
    key = repr([(way, sorted(settings.lookup(way[0]).items())) for way in ways])
    if key in _LOGINS and not _has_ended(_LOGINS[key]):
        return cast(SSHClient, _LOGINS[key].get())
    outcome = _LOGINS[key] = AsyncResult()
    (name, own), client = ways[-1], SSHClient()
    try:
        if earlier := hops[:-1]:
            own["sock"] = _tunnel(config, earlier, (settings.lookup(name)["hostname"], int(own["port"])), limits)
        client.connect(name, _pyinfra_ssh_config_file=config, **limits | own)
    except BaseException as error:
        if isinstance(error, BadHostKeyException) and (not earlier or "sock" in own):
            print(changed_key_advice(name, settings.lookup(name) | {"port": own["port"]}), file=sys.stderr)
        outcome.set_exception(error)
        raise
    outcome.set(client)
    return client


def _has_ended(login: "AsyncResult[SSHClient]") -> bool:
    if not login.ready():
        return False
    transport = cast(SSHClient, login.get()).get_transport() if login.successful() else None
    return not (transport and transport.is_active())

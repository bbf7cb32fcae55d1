"""How a node's downloads get out: directly, through the site's proxy, or to the bundle on the controller."""

from shlex import quote
from typing import Any
from urllib.parse import quote as in_url
from weakref import WeakSet

import gevent
from paramiko import SSHException

from rackwright.errors import BadInput, NodeError
from rackwright.plan.bundle import MODELS, Bundle
from rackwright.plan.cluster import Cluster
from rackwright.roles import system
from rackwright.roles.context import Context
from rackwright.run.bundle_server import BundleHandler
from rackwright.run.shell import Shell

_FORWARDING: "WeakSet[Any]" = WeakSet()


def open_way(shell: Shell, context: Context, for_packages: bool = False) -> str:
    """Returns the lines that a script which downloads must start with."""
    mirrors, lines = context.cluster.spec.mirrors, []
    if mirrors.proxy:
        values = {"http_proxy": _proxy(context), "https_proxy": _proxy(context)}
        values["no_proxy"] = ",".join(["localhost", "127.0.0.1", *mirrors.no_proxy])
        lines += [f"export {name}={quote(value)} {name.upper()}={quote(value)}" for name, value in values.items()]
    if mirrors.bundle:
        _forward(shell, verified_bundle(context.cluster), mirrors.bundle_port)
        lines += [system.family(context).only_the_bundle] * for_packages
    return "".join(f"{line}\n" for line in lines)


def _proxy(context: Context) -> str:
    mirrors = context.cluster.spec.mirrors
    if not mirrors.proxy_login:
        return str(mirrors.proxy)
    user, _, password = context.reveal(mirrors.proxy_login).partition(":")
    return str(mirrors.proxy).replace("://", f"://{in_url(user, safe='')}:{in_url(password, safe='')}@", 1)


def verified_bundle(cluster: Cluster, folder: str = "") -> Bundle:
    """Once in a run: all but the models, or the one model in `folder`."""
    bundle = cluster.bundle
    if folder not in cluster.bundle_faults:
        files = bundle.manifest.files
        places = [p for p in files if (p.startswith(folder) if folder else not p.startswith(f"{MODELS}/"))]
        # In a thread, so that the connections stay alive meanwhile.
        cluster.bundle_faults[folder] = gevent.get_hub().threadpool.spawn(_fault, bundle, places)
    if fault := cluster.bundle_faults[folder].get():
        raise NodeError(fault)
    return bundle


def _fault(bundle: Bundle, places: list[str]) -> str | None:
    try:
        bundle.verify(places)
    except BadInput as error:
        return str(error)
    return None


def _forward(shell: Shell, bundle: Bundle, port: int) -> None:
    """For as long as this connection lasts."""
    shell.must_connect()
    client = getattr(shell.host.connector, "client", None)
    if not (transport := client and client.get_transport()):
        raise NodeError("a bundle reaches a node over SSH alone. Use an SSH inventory.")
    if transport in _FORWARDING:
        return

    def serve(channel: Any, origin: Any) -> None:
        with channel:
            BundleHandler(channel, origin, None, bundle)

    try:
        transport.request_port_forward(
            "127.0.0.1", port, lambda channel, origin, _: gevent.spawn(serve, channel, origin)
        )
    except (SSHException, EOFError):
        raise NodeError(
            f"its sshd won't bring the bundle to 127.0.0.1:{port}. Allow `AllowTcpForwarding remote` there, or, if "
            "that port is taken, wait for the other run or set `mirrors.bundle_port`."
        ) from None
    _FORWARDING.add(transport)

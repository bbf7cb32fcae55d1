"""The spec's SSH settings, as an OpenSSH configuration that falls back on the user's own."""

import logging
import sys
from pathlib import Path
from typing import Any

from paramiko import Transport
from pyinfra.api import BaseStateCallback, Host, State
from pyinfra.connectors.sshuserclient.client import get_ssh_config

from rackwright.errors import BadInput
from rackwright.plan.cluster import Cluster
from rackwright.plan.nodes import NodePlan
from rackwright.run.host_keys import changed_key_advice
from rackwright.run.jump import SharedJumps
from rackwright.run.scratch import scratch_folder

# A node that is still booting makes paramiko log a traceback. pyinfra reports the failure in one line.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

# pyinfra's 10 s must also cover the key exchange, which a server under full load may be too slow for.
CONNECT_SECONDS = 25


def ssh_config(cluster: Cluster, node: NodePlan) -> str:
    ssh = node.settings.ssh
    known_hosts = ssh.known_hosts and cluster.file(ssh.known_hosts)
    key = ssh.key and f'"{cluster.file(ssh.key)}"'
    own = {"HostName": ssh.address, "User": ssh.user, "Port": ssh.port, "ProxyJump": ssh.jump}
    # These two serve the jump host as well.
    shared = {"IdentityFile": key, "UserKnownHostsFile": known_hosts}
    lines = [f"Host {node.name}", *(f"  {name} {value}" for name, value in own.items() if value)]
    lines += ["Host *", *(f"  {name} {value}" for name, value in shared.items() if value)]
    # The first value wins, so the spec beats the user's file, and the user's file beats the defaults.
    lines += [f"Include {cluster.file(ssh.config)}"] if cluster.file(ssh.config).is_file() else []
    lines += ["Host *", "  StrictHostKeyChecking accept-new", "  ServerAliveInterval 30"]
    return "\n".join(lines) + "\n"


def write_ssh_configs(cluster: Cluster) -> dict[str, Path]:
    """One file for each host in service, in a private folder that goes when this process does."""
    folder = scratch_folder("ssh")
    paths = {name: folder / str(number) for number, name in enumerate(cluster.in_service)}
    for name, path in paths.items():
        path.write_text(ssh_config(cluster, cluster.machines[name]), "utf-8")
    return paths


def host_data(cluster: Cluster) -> dict[str, dict[str, object]]:
    """pyinfra's data for each host. It holds no secret, because `debug-inventory` prints it."""
    data: dict[str, dict[str, object]] = {}
    for name, path in write_ssh_configs(cluster).items():
        node, options = cluster.machines[name], get_ssh_config(str(path)).lookup(name)
        ssh = node.settings.ssh
        if ssh.key and not cluster.file(ssh.key).is_file():
            raise BadInput(f"{cluster.path}: ssh.key: there is no {cluster.file(ssh.key)}. Correct the path.")
        given = {"ssh_user": ssh.user, "ssh_port": ssh.port, "ssh_key": ssh.key and str(cluster.file(ssh.key))}
        data[name] = {
            "rackwright_spec": str(cluster.path),
            "rackwright_hardware": node.hardware,
            "ssh_config_file": str(path),
            "ssh_strict_host_key_checking": "yes" if options["stricthostkeychecking"] == "yes" else "accept-new",
            **{key: value for key, value in given.items() if value},
        }
        if ssh.patience > 1:
            data[name]["ssh_paramiko_connect_kwargs"] = _login_limits(CONNECT_SECONDS * ssh.patience)
    return data


def _login_limits(seconds: int) -> dict[str, Any]:
    def patient_transport(*arguments: Any, **options: Any) -> Transport:
        transport = Transport(*arguments, **options)
        # The wait for the first packet. `connect` has no argument for it.
        transport.handshake_timeout = seconds
        return transport

    limits = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), seconds)
    return {**limits, "transport_factory": patient_transport}


class ChangedHostKeys(BaseStateCallback):
    @staticmethod
    def host_connect_error(state: State, host: Host, error: Exception) -> None:
        if "SSH host key error" in str(error) and (config := host.data.get("ssh_config_file")):
            print(changed_key_advice(host.name, get_ssh_config(config).lookup(host.name)), file=sys.stderr)


def watch_connections(state: State) -> None:
    state.add_callback_handler(ChangedHostKeys())
    state.add_callback_handler(SharedJumps())


def refuse_placeholders(cluster: Cluster, data: dict[str, dict[str, object]]) -> None:
    """No real host is named `.example`, unless some setting says how to reach it."""
    for name, values in data.items():
        options = get_ssh_config(values["ssh_config_file"]).lookup(name)
        if options["hostname"].lower().endswith(".example") and not {"proxyjump", "proxycommand"} & options.keys():
            raise BadInput(
                f"{cluster.path} names the example host {name}, so nothing was contacted.\n"
                "  Edit the spec to name your servers, or point RACKWRIGHT_SPEC at another.\n"
                f"  Or try the lab: `rackwright lab up {cluster.path}`."
            )

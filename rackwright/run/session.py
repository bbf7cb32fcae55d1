"""What the nodes of one pyinfra run share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from gevent.lock import RLock
from pyinfra.api import Config, Host, Inventory, State
from pyinfra.context import ctx_state

from rackwright.errors import BadInput, Exit, NodeError
from rackwright.facts.health import health_probes
from rackwright.facts.probe import Facts
from rackwright.facts.serving import REPLICA_STATES
from rackwright.plan.cluster import Cluster, load_cluster
from rackwright.plan.credentials import Credentials
from rackwright.plugins.loading import plug_in
from rackwright.roles.context import Context, Peers
from rackwright.run import side_by_side
from rackwright.run.connection import CONNECT_SECONDS, host_data, refuse_placeholders, watch_connections
from rackwright.run.node import Node
from rackwright.run.options import Options, secrets_of
from rackwright.run.shell import Shell
from rackwright.spec.model import Secret

_Answer = TypeVar("_Answer")
_SESSIONS: "WeakKeyDictionary[State, Session]" = WeakKeyDictionary()


class Session:
    def __init__(self, state: State, cluster: Cluster, options: Options, secrets: dict[Secret, str]) -> None:
        self.cluster = plug_in(cluster)
        self.options = options
        self.outcomes: dict[str, Exit] = {}
        """Of the nodes that got as far as their checks."""
        self.admitted: set[tuple[str, bool]] = set()
        """Hosts that passed preflight, and whether that was in the preview or for real."""
        self.proven: set[str] = set()
        """Nodes that may start a replica."""
        self.left_out: dict[str, str] = {}
        """Nodes that may not, with the checks that they failed."""
        self.answering: set[str] = set()
        """Models that answered through a front."""
        self.locks: defaultdict[Hashable, RLock] = defaultdict(RLock)
        self.once: set[str] = set()
        self.credentials: Credentials | None = None
        self._state = state
        self._secrets = secrets
        self._contexts = Peers()
        self._nodes: dict[str, Node] = {}
        self._asked_peers: set[tuple[str, bool]] = set()

    @staticmethod
    def find(state: State) -> "Session | None":
        return _SESSIONS.get(state)

    @staticmethod
    def of(host: Host) -> "Session":
        if host.state not in _SESSIONS:
            data = host.data.dict()
            if "rackwright_spec" not in data:
                raise BadInput("this inventory names no spec. Use inventory/prod.py, or set the data rackwright_spec.")
            options = Options.of(data)
            cluster = load_cluster(Path(data["rackwright_spec"]), options.upgrade)
            cluster.refuse_unbuilt()
            session = Session(host.state, cluster, options, secrets_of(cluster))
            session.credentials = Credentials(cluster) if cluster.routed else None
            _SESSIONS[host.state] = session
        return _SESSIONS[host.state]

    @staticmethod
    def alone(cluster: Cluster, hosts: Sequence[str], options: Options, with_secrets: bool = False) -> "Session":
        """Outside pyinfra's own command line. Unless asked to, it reads no secret but the sudo password."""
        data = host_data(cluster)
        refuse_placeholders(cluster, data)
        inventory = Inventory((list(data.items()), {}))
        state = State(
            inventory,
            Config(CONNECT_TIMEOUT=CONNECT_SECONDS),
            initial_limit=[inventory.get_host(name) for name in hosts],
        )
        watch_connections(state)
        ctx_state.set(state)
        session = Session(state, cluster, options, secrets_of(cluster, serving=with_secrets))
        session.credentials = Credentials(cluster) if with_secrets and cluster.routed else None
        return session

    def each(self, function: Callable[[str], _Answer], hosts: Sequence[str]) -> list[_Answer]:
        return side_by_side.each(function, hosts)

    def node(self, name: str) -> Node:
        if name in self.cluster.out_of_service:
            raise NodeError(f"{name} is out of service. Take it out of this inventory, or use inventory/prod.py.")
        if name not in self._nodes:
            plan, host = self.cluster.machines.get(name), self._state.inventory.get_host(name, None)
            if plan is None or not isinstance(host, Host):
                raise NodeError(f"{name} is not in both the inventory and {self.cluster.path}. Add it to the other.")
            ssh = plan.settings.ssh
            password = self._secrets[ssh.sudo_password] if ssh.sudo_password else None
            shell = Shell(host, ssh.sudo and ssh.user != "root", password, self._secrets.values(), ssh.patience)
            blank = Context(self.cluster, plan, Facts({}), self._contexts, lambda s: self._secrets.get(s, "<secret>"))
            blank = replace(blank, credentials=self.credentials or blank.credentials, admitted=self.proven)
            # Only nodes with GPUs are each other's peers.
            self._nodes[name] = Node(shell, blank, self._contexts if plan.has_gpus else {})
        return self._nodes[name]

    @property
    def has_acted(self) -> bool:
        """On any node. That can show on the others: in a link, a subnet manager's ports, or Slurm's view of them."""
        return any(node.changed or node.actions for node in self._nodes.values())

    def takes_part(self, name: str) -> bool:
        return not self.is_outside_the_limit(name) and self.node(name).shell.host not in self._state.failed_hosts

    def is_outside_the_limit(self, name: str) -> bool:
        return name in self.cluster.out_of_service or not self._state.is_host_in_limit(self.node(name).shell.host)

    def not_serving(self) -> dict[str, str]:
        """With the reason."""
        dropped = {host.name for host in self._state.failed_hosts} - self.outcomes.keys()
        for name in dropped & self._contexts.keys():
            states = self._contexts[name].facts.maybe(REPLICA_STATES)
            # A run that failed early has left its replicas as they were.
            if states and all(state["state"] == "serving" for state in states.values()) and not self.node(name).changed:
                dropped.remove(name)
        failed = {host: f"it failed {checks}" for host, checks in self.left_out.items()}
        unproven = dict.fromkeys(self.cluster.returning, "it was out of service, and no run has seen it pass since")
        out = {host: f"out of service ({reason})" for host, reason in self.cluster.out_of_service.items()}
        return unproven | dict.fromkeys(dropped, "it could not be reached, or its run failed") | failed | out

    def read_peers(self, names: Iterable[str], health: bool = False) -> None:
        """Nodes outside --limit are read once and never changed. One that can't be reached is done without."""
        for name in names:
            with suppress(NodeError):
                peer = self.node(name)
                if not self._state.is_host_in_limit(peer.shell.host) and (name, health) not in self._asked_peers:
                    self._asked_peers.add((name, health))
                    peer.refresh(also=health_probes(self.cluster, peer.plan) if health else ())

    def exit_status(self) -> Exit:
        statuses = {self.outcomes.get(host.name) or Exit.FINDINGS for host in self._state.failed_hosts}
        return min(statuses, default=Exit.OK)

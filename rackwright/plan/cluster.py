"""A loaded cluster: its spec, its nodes and its decisions."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from rackwright.errors import BadInput
from rackwright.hardware.comparison import Expected
from rackwright.plan import drivers
from rackwright.plan.bundle import Bundle, in_bundle, open_bundle
from rackwright.plan.cable_list import planned_cables, read_cables
from rackwright.plan.decisions import ofed_question, reconcile, settle_serving
from rackwright.plan.duties import settle_duties, subnet_manager_candidates
from rackwright.plan.fit.wishes import flags_in
from rackwright.plan.lock import (
    DriverLock,
    Layout,
    Lock,
    ModelShape,
    OfedLock,
    Placed,
    as_version_1,
    lock_path,
    read_lock,
    write_lock,
)
from rackwright.plan.memo import Latest
from rackwright.plan.network import Network, plan_network
from rackwright.plan.nodes import NodePlan, resolve_machines, resolve_nodes
from rackwright.plan.pools import Pool, pools_of
from rackwright.plan.rules import impossible
from rackwright.spec.load import load_spec
from rackwright.spec.model import Secret, Serving, Spec, beside

SPEC_VARIABLE = "RACKWRIGHT_SPEC"
_RANK_FLAGS = {"--nnodes", "--node-rank", "--master-addr", "--dist-init-addr", "--headless"}


@dataclass(frozen=True)
class Plugged:
    """What a site's Python plug-ins add, once `plug_in` has run them. The types are those of higher layers."""

    is_loaded: bool = False
    roles: Mapping[str, Any] = field(default_factory=dict)
    before_first_boot: frozenset[str] = frozenset()
    checks: Sequence[Any] = ()
    probes: Callable[[NodePlan], Sequence[Any]] = lambda node: ()
    on_no_host: Sequence[str] = ()
    """The roles and checks that apply to none. That is no error, because several specs may share a plug-in."""


@dataclass
class Cluster:
    path: Path
    spec: Spec
    nodes: dict[str, NodePlan]
    lock: Lock
    stored_lock: Lock
    cables_asked: str | None = None
    """In place of `fabric.cables`: `plan`, or a file's full path."""
    munge_key: bytes | None = field(default=None, repr=False)
    """Once a run has learnt it. It is kept only on Slurm's hosts."""
    bundle_faults: dict[str, Any] = field(default_factory=dict, repr=False)
    """What this run has found in each part of the bundle, or is finding."""
    plugged: Plugged = field(default=Plugged(), repr=False, compare=False)

    def __post_init__(self) -> None:
        self._replicas = Latest[dict[str, list[tuple[Serving, Placed]]]]()
        self._candidates = Latest[list[str]]()
        self._pools: dict[str, Latest[tuple[list[Pool], dict[str, str]]]] = defaultdict(Latest)

    def driver(self, node: NodePlan) -> DriverLock:
        return drivers.entry_of(self.lock, node)

    def ofed(self, node: NodePlan) -> OfedLock:
        return next(entry for entry in self.lock.ofed if entry.asked == ofed_question(node))

    def replica(self, node: NodePlan) -> Serving | None:
        """The first of the models that it serves."""
        return next((entry for entry, _ in self.replicas(node)), None)

    def replicas(self, node: NodePlan) -> list[tuple[Serving, Placed]]:
        """Those that it has a rank of."""
        serving, decided = self.spec.serving, self.lock.serving

        def by_host() -> dict[str, list[tuple[Serving, Placed]]]:
            found = defaultdict(list)
            for entry in serving:
                for replica in decided[entry.name].replicas:
                    for host in dict.fromkeys(replica.hosts):
                        found[host].append((entry, replica))
            return found

        sources = [serving, *(own.replicas for own in decided.values())]
        return list(self._replicas.of(sources, by_host).get(node.name, ()))

    @property
    def routed(self) -> list[Serving]:
        """The models behind the endpoint. One that listens on loopback is for its own nodes alone."""
        on_network = [e for e in self.spec.serving if not (e.listen and ip_address(e.listen).is_loopback)]
        return on_network if self.lock.fronts else []

    def is_front(self, node: NodePlan) -> bool:
        return node.name in self.lock.fronts and bool(self.routed)

    @cached_property
    def machines(self) -> dict[str, NodePlan]:
        """The nodes, and the hosts that have no GPU."""
        return resolve_machines(self.spec) | self.nodes

    @cached_property
    def out_of_service(self) -> dict[str, str]:
        """The reason for each host that keeps its place, and that no run, router or check counts on."""
        return {name: reason for name, node in self.machines.items() if (reason := node.settings.out_of_service)}

    @cached_property
    def in_service(self) -> dict[str, NodePlan]:
        """The machines that a run connects to."""
        return {name: node for name, node in self.machines.items() if name not in self.out_of_service}

    @property
    def returning(self) -> list[str]:
        """Hosts that were out of service. They get no request and no duty until a run has seen them pass."""
        return [name for name in self.lock.unproven if name not in self.out_of_service]

    def is_out(self, replica: Placed) -> bool:
        """One of its hosts is out of service, so its other ranks are left as they are, and not judged."""
        return any(host in self.out_of_service for host in replica.hosts)

    def may_route_to(self, replica: Placed) -> bool:
        return not any(host in self.lock.unproven for host in replica.hosts)

    def take_back(self, name: str) -> None:
        """It has passed its checks."""
        before = self.lock.model_copy(deep=True)
        self.lock.unproven = [host for host in self.lock.unproven if host != name]
        settle_duties(self.spec, self.machines, self.lock, before)

    def groups(self, node: NodePlan) -> list[str]:
        """The names that --limit takes for it, besides its own."""
        serving = [name for entry, _ in self.replicas(node) for name in ("serving", f"serving_{entry.name}")]
        return list(dict.fromkeys([node.group, node.hardware, *serving, *["front"] * self.is_front(node)]))

    def matching(self, pattern: str) -> list[str]:
        return [name for name, node in self.machines.items() if fnmatch(name, pattern) or pattern in self.groups(node)]

    def refuse_out_of_service(self, pattern: str) -> None:
        """For a --limit that leaves nothing to do."""
        if (hosts := self.matching(pattern)) and self.in_service.keys().isdisjoint(hosts):
            raise BadInput(
                f"--limit {pattern} matches only hosts that are out of service, such as {hosts[0]}. To work on one, "
                "remove its `out_of_service`: it gets no requests until a run has seen it pass."
            )

    def others(self, name: str, most: int | None = None) -> list[str]:
        """The other nodes in service, from the next one round, so that each node has different neighbours.

        `most` spares a caller that wants only the nearest the walk round a large cluster.
        """
        ring, after = self._ring
        if name not in after:
            return []
        count = len(ring) - (name not in self.out_of_service)
        start, count = after[name], count if most is None else min(most, count)
        return ring[start : start + count] + ring[: max(start + count - len(ring), 0)]

    @cached_property
    def _ring(self) -> tuple[list[str], dict[str, int]]:
        """The nodes in service, and for every node the place among them of the next."""
        ring, after = list[str](), dict[str, int]()
        for name in self.nodes:
            ring += [name] * (name not in self.out_of_service)
            after[name] = len(ring)
        return ring, after

    @property
    def subnet_managers(self) -> list[str]:
        """Master and standby. Until sminfo has been asked, those that it would be."""
        decided = self.lock.subnet_managers
        return decided.hosts if decided else self.subnet_manager_candidates

    @property
    def subnet_manager_candidates(self) -> list[str]:
        asked = self.spec, self.machines, self.lock.unproven
        return list(self._candidates.of(asked, lambda: subnet_manager_candidates(*asked)))

    @cached_property
    def network(self) -> Network:
        return plan_network(self.spec.fabric, self.nodes, self.lock)

    @property
    def cable_source(self) -> str | None:
        return self.cables_asked or self.spec.fabric.cables

    @cached_property
    def expected_cables(self) -> list[Expected]:
        source = self.cable_source
        if source and source != "plan":
            return read_cables(self.file(source), self.nodes)
        if source and not self.network.fits:
            raise BadInput(f"{self.path}: there is no cable plan to check. {' '.join(self.network.why)}")
        return planned_cables(self.network)

    def refuse_bad_cable_list(self) -> None:
        """Reads it now, before any node is contacted."""
        if self.cable_source:
            _ = self.expected_cables

    def file(self, path: str) -> Path:
        return beside(self.path.parent, path)

    @cached_property
    def bundle(self) -> Bundle:
        return open_bundle(self.file(self.spec.mirrors.bundle or ""), self.stored_lock.bundle)

    def reach(self, url: str) -> str:
        """Where a node gets it."""
        return in_bundle(url, self.spec.mirrors.bundle_port) if self.spec.mirrors.bundle else url

    def reveal(self, secret: Secret) -> str:
        return secret.reveal(self.path.parent)

    @property
    def lock_changed(self) -> bool:
        """A file of an older format stays as it is until a decision in it changes."""
        # IPoIB and storage addresses follow the seats, which version 1 lacks.
        stays = self.stored_lock.version == 1 and not self.spec.fabric.has_legs
        return (as_version_1(self.lock) if stays else self.lock) != self.stored_lock

    def save_lock(self) -> None:
        if self.lock_changed:
            write_lock(lock_path(self.path), self.lock)
            self.stored_lock = self.lock.model_copy(deep=True)

    def pools(self, entry: Serving) -> list[Pool]:
        return list(self._pools_and_keys(entry)[0])

    def layout(self, entry: Serving, node: NodePlan) -> Layout | None:
        """None until the model's shape is known, or when it doesn't fit."""
        return self.lock.serving[entry.name].layouts.get(self._pools_and_keys(entry)[1].get(node.name, ""))

    def _pools_and_keys(self, entry: Serving) -> tuple[list[Pool], dict[str, str]]:
        serving, decided = self.spec.serving, self.lock.serving

        def work_out() -> tuple[list[Pool], dict[str, str]]:
            pools = pools_of(entry, serving, decided, self.nodes)
            return pools, {node.name: pool.key for pool in pools for node in pool.nodes}

        sources = [entry, serving, self.nodes, *(part for own in decided.values() for part in (own.hosts, own.shape))]
        return self._pools[entry.name].of(sources, work_out)

    def learn_shape(self, entry: Serving, shape: ModelShape) -> None:
        """Once a node has read it. A model may turn out to need more nodes than it was given."""
        if not self.lock.serving[entry.name].shape:
            self.lock.serving[entry.name].shape = shape
            settle_serving(self.spec, self.nodes, self.lock, self.stored_lock, self.lock.model_copy(deep=True).serving)

    def unbuilt(self) -> dict[str, str]:
        """For each model that can't be deployed, a sentence that says why."""
        reasons = {entry.name: self.why_unbuilt(entry) for entry in self.spec.serving}
        return {name: reason for name, reason in reasons.items() if reason}

    def why_unbuilt(self, entry: Serving) -> str | None:
        decided = self.lock.serving[entry.name]
        if not decided.hosts:
            return "the other models take every node"
        if reason := self.why_no_runtime(entry):
            return reason
        for pool in self.pools(entry):
            if pool.key not in decided.layouts and (verdict := pool.verdict()) and verdict.faults:
                return f"{entry.model} doesn't fit: {verdict.faults[0]}"
        if len(decided.replicas) < (entry.replicas or 1):
            return f"its nodes have free GPUs for {len(decided.replicas)} replicas, and not for {entry.replicas or 1}"
        own_flags = _RANK_FLAGS & flags_in(entry.arguments).keys()
        if own_flags and any(replica.hosts[1:] for replica in decided.replicas):
            return f"its replicas span nodes, so Rackwright sets {min(own_flags)} itself. Remove it from `arguments`"
        listen = ip_address(entry.listen or "0.0.0.0")
        if not (listen.is_unspecified or listen.is_loopback) and len({r.hosts[0] for r in decided.replicas}) > 1:
            return f"only one host can listen on {listen}. Use 0.0.0.0, or name that host in `hosts`"
        phases = {replica.phase for replica in decided.replicas}
        if "prefill" in phases and "decode" not in phases:
            return "prefill_replicas leaves no replica to decode"
        if "prefill" in phases and len(self.pools(entry)) > 1:
            return "a prefill/decode split needs like nodes. Name those in `hosts`, or set `prefill_replicas: 0`"
        if "prefill" in phases and self.spec.fabric.kind == "ethernet":
            return "a prefill/decode split needs an RDMA fabric"
        if "prefill" in phases and entry not in self.routed:
            return "a prefill/decode split needs the endpoint's router. Set `prefill_replicas: 0`"
        return None

    def why_no_runtime(self, entry: Serving) -> str | None:
        return drivers.why_no_runtime(entry, (self.nodes[host].gpu for host in self.lock.serving[entry.name].hosts))

    def refuse_unbuilt(self) -> None:
        lines = [f"{self.path}: serving {name!r}: {reason}." for name, reason in self.unbuilt().items()]
        if lines:
            way_out = "`rackwright plan` says what would fit. Or remove the model, to build the rest."
            raise BadInput("\n".join([*lines, f"{way_out} No node was contacted."]))


def load_cluster(path: Path, upgrade: bool = False) -> Cluster:
    spec = load_spec(path, impossible)
    nodes = resolve_nodes(spec)
    stored = read_lock(lock_path(path))
    lock = reconcile(spec, nodes, stored, upgrade)
    lock.bundle = stored.bundle
    return Cluster(path.absolute(), spec, nodes, lock, stored)


def chosen_spec(default: Path) -> Path:
    return Path(os.environ.get(SPEC_VARIABLE) or default)

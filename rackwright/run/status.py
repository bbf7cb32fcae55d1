"""`rackwright status`: one read of every host, and nothing changed."""

from collections.abc import Iterator
from contextlib import suppress
from shlex import quote
from typing import Any

from rackwright import catalog
from rackwright.checks.endpoint import listing_probe
from rackwright.errors import NodeError
from rackwright.facts.gpu import GPUS
from rackwright.facts.network import NETWORK, addresses_of
from rackwright.facts.probe import Facts, Probe
from rackwright.facts.serving import LEFT_OUT, REPLICA_STATES, ROUTER_STATES
from rackwright.onnode.serving.engine import total
from rackwright.plan.cluster import Cluster
from rackwright.plan.credentials import Credentials
from rackwright.plan.endpoint import authority_file, endpoint_url, key_for
from rackwright.plan.lock import Placed
from rackwright.report.status import OUT_OF_SERVICE, EndpointStatus, HostStatus, ReplicaStatus, Status
from rackwright.report.text import name_hosts
from rackwright.roles.context import Context
from rackwright.roles.front import ROUTER_PREFIX
from rackwright.roles.replica import Replica, http_url, replicas_of
from rackwright.run.options import Options
from rackwright.run.secrets import adopt_from
from rackwright.run.session import Session
from rackwright.run.standing import IN_MAINTENANCE, is_answering_front
from rackwright.spec.model import Serving


def _metrics(replica: Replica) -> Probe[str]:
    names = "|".join([*replica.runtime.request_metrics, replica.runtime.cache_metric])
    command = f"curl -sgf --noproxy '*' {quote(replica.local_url)}/metrics | grep -E '^({names})'"
    return Probe(f"metrics-{replica.name}", command, str, seconds=5)


def read_status(cluster: Cluster, show_key: bool = False) -> Status:
    session = Session.alone(cluster, list(cluster.in_service), Options())
    read: dict[str, Context] = {}
    problems: dict[str, str] = {}

    def look(name: str) -> None:
        plan = cluster.machines[name]
        blank = Context(cluster, plan, Facts({}))
        probes: list[Probe[Any]] = [NETWORK, LEFT_OUT, REPLICA_STATES, ROUTER_STATES, *[GPUS] * plan.has_gpus]
        probes += [_metrics(replica) for replica in replicas_of(blank) if not replica.rank]
        probes += [listing_probe(blank)] if cluster.is_front(plan) else []
        try:
            read[name] = Context(cluster, plan, Facts(session.node(name).shell.read(probes)))
        except NodeError as error:
            problems[name] = str(error)

    session.each(look, list(cluster.in_service))
    hosts = [_host(cluster, name, read.get(name), problems.get(name)) for name in cluster.machines]
    replicas = [
        _replica(cluster, read, entry, placed)
        for entry in cluster.spec.serving
        for placed in cluster.lock.serving[entry.name].replicas
    ]
    endpoints = list(_endpoints(session, read, replicas, show_key))
    for name in cluster.in_service:
        with suppress(NodeError):
            session.node(name).shell.disconnect()
    return Status(cluster.spec.name, hosts, replicas, endpoints)


def _why_left_out(mark: str) -> str:
    """The mark names the checks that it failed, unless a roll-out has left it."""
    if mark == IN_MAINTENANCE:
        return "its maintenance has begun, and no run has finished it yet"
    return f"it failed {mark}"


def _host(cluster: Cluster, name: str, context: Context | None, problem: str | None) -> HostStatus:
    plan = cluster.machines[name]
    wanted = plan.server.gpus if plan.has_gpus else 0
    if reason := cluster.out_of_service.get(name):
        return HostStatus(name, OUT_OF_SERVICE, reason, None, wanted, cluster.is_front(plan))
    if not context:
        return HostStatus(name, "unreachable", problem or "", None, wanted, cluster.is_front(plan))
    found = len(context.facts.maybe(GPUS) or ())
    network, left_out = context.facts.maybe(NETWORK), context.facts.maybe(LEFT_OUT)
    holds = network and cluster.spec.endpoint.address in addresses_of(network)
    faults = [_why_left_out(left_out)] if left_out else []
    faults += ["it was out of service, until `apply` sees it pass"] if name in cluster.returning else []
    faults += ["not all GPUs answer"] if found < wanted else []
    faults += ["its proxy doesn't answer"] if cluster.is_front(plan) and not is_answering_front(context) else []
    state = "left out" if left_out or name in cluster.returning else "degraded" if faults else "up"
    detail = "; ".join([*faults, *[f"holds {cluster.spec.endpoint.address}"] * bool(holds)])
    return HostStatus(name, state, detail, found, wanted, cluster.is_front(plan))


def _replica(cluster: Cluster, read: dict[str, Context], entry: Serving, placed: Placed) -> ReplicaStatus:
    known = ReplicaStatus(entry.name, placed.title, placed.hosts, placed.gpus, placed.port, placed.phase)
    routers = (context.facts.maybe(ROUTER_STATES) or {} for context in read.values() if is_answering_front(context))
    seen = [states.get(ROUTER_PREFIX + entry.name, {}).get("replicas", {}).get(placed.title, {}) for states in routers]
    known.routed = any(state.get("routed") for state in seen)
    if cluster.is_out(placed):
        absent = name_hosts([host for host in placed.hosts if host in cluster.out_of_service])
        notes = [f"with {absent}"] * (len(placed.hosts) > 1) + ["still routed until `apply` has run"] * known.routed
        known.state, known.detail = OUT_OF_SERVICE, "; ".join(notes)
    elif context := read.get(placed.hosts[0]):
        replica, runtime = Replica(context, entry, placed), catalog.RUNTIMES[entry.runtime]
        state = (context.facts.maybe(REPLICA_STATES) or {}).get(replica.unit, {})
        metrics = context.facts.maybe(_metrics(replica))
        # One that an earlier release started has no supervisor.
        known.state = str(state.get("state", "serving" if metrics else "down"))
        known.detail, known.failures = str(state.get("why", "")), int(state.get("failures", 0))
        if metrics:
            running, taken = total(metrics, runtime.request_metrics[:1]), total(metrics, runtime.request_metrics)
            ranks = sum(line.startswith(runtime.cache_metric) for line in metrics.splitlines())
            known.running, known.waiting = int(running), int(taken - running)
            known.cache_used = round(total(metrics, [runtime.cache_metric]) / ranks, 3) if ranks else None
    return known


def _endpoints(
    session: Session, read: dict[str, Context], replicas: list[ReplicaStatus], show_key: bool
) -> Iterator[EndpointStatus]:
    cluster = session.cluster
    for entry in cluster.spec.serving:
        own = [replica for replica in replicas if replica.model == entry.name]
        if entry in cluster.routed:
            secret, authority = key_for(cluster, entry), authority_file(cluster)
            key = (cluster.reveal(secret) if secret else _generated_key(session, read)) if show_key else None
            trust = str(authority) if authority and authority.exists() else None
            yield EndpointStatus(entry.name, f"{endpoint_url(cluster)}/v1", any(one.routed for one in own), key, trust)
            continue
        key = cluster.reveal(entry.api_key) if show_key and entry.api_key else None
        for one in [one for one in own if one.state != OUT_OF_SERVICE] or own:
            host = entry.bind_address if entry.bind_address not in ("0.0.0.0", "::") else one.hosts[0]
            yield EndpointStatus(entry.name, f"{http_url(host, one.port)}/v1", one.state == "serving", key, None)


def _generated_key(session: Session, read: dict[str, Context]) -> str | None:
    credentials = Credentials(session.cluster)
    for host in session.cluster.lock.fronts:
        if host in read and not credentials.has_key:
            adopt_from(session.node(host).shell, credentials)
    return credentials.key if credentials.has_key else None

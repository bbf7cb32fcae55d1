"""Decisions that only a provisioned node can answer."""

import re
from contextlib import suppress
from ipaddress import IPv4Address
from shlex import quote

import gevent
from gevent.pool import Pool

from rackwright.errors import NodeError
from rackwright.facts.network import NETWORK, Network, addresses_of
from rackwright.facts.probe import Facts, Unobserved
from rackwright.facts.rdma import MASTERS
from rackwright.plan.cluster import Cluster
from rackwright.plan.lock import SubnetManagerLock
from rackwright.roles import fabric, firewalld, front, subnet_manager
from rackwright.roles.context import Context, rdma_name
from rackwright.roles.replica import replicas_of
from rackwright.run.node import Node
from rackwright.run.session import Session

# A switch's subnet manager needs a moment to find a port that has just come up.
_SWEEP_SECONDS = 5


def decide_subnet_managers(session: Session, node: Node) -> None:
    """Nodes run opensm unless sminfo finds somebody else's. A node that can't tell leaves it open."""
    cluster = session.cluster
    if cluster.spec.fabric.kind != "infiniband" or cluster.lock.subnet_managers or not node.plan.has_gpus:
        return
    try:
        if _master_guid(node.context) is None:
            gevent.sleep(_SWEEP_SECONDS)
            node.refresh()
        master = _master_guid(node.context)
    except Unobserved:
        return
    if cluster.lock.subnet_managers is None:
        foreign = master is not None and master not in subnet_manager.own_guids(node.context, running=True).values()
        hosts = [] if foreign else cluster.subnet_manager_candidates
        cluster.lock.subnet_managers = SubnetManagerLock(asked=cluster.spec.fabric.subnet_manager, hosts=hosts)
        node.say(
            f"the fabric has a subnet manager ({master:#x})"
            if foreign
            else f"opensm is to run on {' and '.join(hosts)}"
        )
        cluster.save_lock()


def _master_guid(context: Context) -> int | None:
    masters = context.facts[MASTERS]
    linked = [
        rdma_name(rail)
        for rail in context.rails
        if not fabric.not_ready(context, rail) and context.port(rail).physical_state == "LinkUp"
    ]
    answers = [masters[device] for device in linked if device in masters]
    if not answers:
        raise Unobserved("no rail can ask")
    return next((master.guid for master in answers if master), None)


def record_python_packages(session: Session, node: Node) -> None:
    """The first environment that is built settles the versions for every later one."""
    context, cluster = node.context, session.cluster
    built = [(one.decided.python_packages, one.venv) for one in replicas_of(context) if not one.entry.in_container]
    for entry in cluster.routed if cluster.is_front(node.plan) else ():
        built.append((cluster.lock.serving[entry.name].router_packages, front.router_folder(context, entry)))
    for locked, folder in built:
        if context.system.platform not in locked:
            listing = node.shell.run(f"cat {quote(folder)}/rackwright-packages.txt", 60)
            if listing.ok:
                locked.setdefault(
                    context.system.platform, re.findall(r"^[A-Za-z0-9][\w.-]*==[\w.+!]+$", listing.text, re.M)
                )
                cluster.save_lock()


def _usable_addresses(cluster: Cluster, network: Network) -> list[IPv4Address]:
    """A front may hold the address that it shares with the other."""
    return [address.ip for address in network.management_addresses if address.ip != cluster.spec.endpoint.address]


def _learn_other_addresses(session: Session, asking: str) -> None:
    """Of hosts that may have no reason of their own to record one. One that can't be read is let in by a later run."""
    cluster = session.cluster

    def learn(name: str) -> None:
        with suppress(NodeError, Unobserved):
            network = Facts(session.node(name).shell.read([NETWORK]))[NETWORK]
            if usable := _usable_addresses(cluster, network):
                cluster.lock.addresses.setdefault(name, usable[0])

    with session.locks["addresses"]:
        if "addresses" not in session.once:
            session.once.add("addresses")
            unknown = cluster.in_service.keys() - {asking, *cluster.lock.addresses}
            Pool(16).map(
                learn, [name for name in unknown if session.takes_part(name) or session.is_outside_the_limit(name)]
            )


def record_address(session: Session, node: Node) -> None:
    """Where the other hosts reach it. One that is still the node's own stays."""
    cluster, name = session.cluster, node.plan.name
    if firewalld.is_running(node.context):
        _learn_other_addresses(session, name)
    elif not (cluster.spec.serving or cluster.spec.monitoring or cluster.spec.slurm):
        return
    network, asked = node.context.facts[NETWORK], node.plan.settings.address
    own = addresses_of(network)
    if asked and asked not in own:
        raise NodeError(f"no interface has {asked}. Correct `address` in the spec.")
    if cluster.lock.addresses.get(name) not in own:
        if not (usable := _usable_addresses(cluster, network)):
            raise NodeError("its management interface has no IPv4 address. Name one of its own in `address`.")
        cluster.lock.addresses[name] = usable[0]

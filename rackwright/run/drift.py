"""`rackwright drift`: the comparison that a run makes, with nothing changed."""

import base64
import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from shlex import quote
from typing import Any

from rackwright.errors import NodeError, RackwrightError
from rackwright.facts.node import unused_by_roles
from rackwright.facts.probe import Facts, Probe, Unobserved
from rackwright.plan.cluster import Cluster
from rackwright.report.drift import Difference, Drift
from rackwright.roles import roles_of
from rackwright.run import kubectl, maintenance, slurm
from rackwright.run.node import Node
from rackwright.run.options import Options
from rackwright.run.render import typical_resources
from rackwright.run.secrets import GENERATED, adopt
from rackwright.run.session import Session
from rackwright.run.side_by_side import FirstReads
from rackwright.run.verify import managed_with, peers_of
from rackwright.state.files import File
from rackwright.state.resource import Change, Disturbs

_LARGEST_FILE = 200_000
_PRIVATE = "(not shown: the file is private)"


def find_drift(cluster: Cluster, hosts: Sequence[str]) -> Drift:
    hosts = [host for host in hosts if host not in cluster.out_of_service]
    survey = _Survey(Session.alone(cluster, hosts, Options(), with_secrets=True), hosts)
    differences = [difference for own in survey.session.each(survey.compare, hosts) for difference in own]
    unread = survey.reads.failures | survey.failures
    return Drift(cluster.spec.name, hosts, differences, {host: unread[host] for host in hosts if host in unread})


class _Survey:
    """Each node is compared as soon as it has been read, and those that its roles look at."""

    def __init__(self, session: Session, hosts: Sequence[str]) -> None:
        self.session, self._cluster, self._hosts = session, session.cluster, hosts
        self.reads = FirstReads(self._read)
        self.failures: dict[str, str] = {}
        self._slurm_hosts = set(slurm.hosts_of(self._cluster))

    def compare(self, name: str) -> list[Difference]:
        self.reads.wait([name])
        if name in self.reads.failures:
            return []
        node = self.session.node(name)
        try:
            self._learn_from_others(node)
            return _differences(node)
        except (NodeError, Unobserved) as error:
            self.failures[name] = str(error)
            return []
        finally:
            node.shell.disconnect()

    def _read(self, name: str) -> None:
        credentials = self.session.credentials
        asks_for_secrets = credentials and credentials.is_incomplete and name in self._cluster.lock.fronts
        also: list[Probe[Any]] = [GENERATED] if asks_for_secrets else []
        also += [slurm.HELD_KEY] if name in self._slurm_hosts else []
        self.session.node(name).survey(also, unused_by_roles(self._cluster), self._likely_paths)

    @cached_property
    def _likely_paths(self) -> list[str]:
        """Those of the last node, which is the least likely to have a duty of its own. It is only a guess."""
        with suppress(RackwrightError, Unobserved):
            resources = typical_resources(self._cluster, self._cluster.machines[self._hosts[-1]])
            return [path for resource in resources for path in resource.paths]
        return []

    def _facts(self, name: str) -> Facts:
        self.reads.wait([name])
        return Facts({}) if name in self.reads.failures else self.session.node(name).context.facts

    def _learn_from_others(self, node: Node) -> None:
        session, cluster, name = self.session, self._cluster, node.plan.name
        if cluster.plugged.roles:
            # A site's own role may look at any of them.
            self._once("peers", lambda: session.each(self._facts, self._hosts))
            self.reads.wait(peers_of(cluster, name))
        elif name in cluster.subnet_managers:
            self.reads.wait(managed_with(cluster, name))
        for front in cluster.lock.fronts if cluster.is_front(node.plan) else ():
            if session.credentials and session.credentials.is_incomplete:
                adopt(self._facts(front), session.credentials)
        if name in self._slurm_hosts:
            self._once("munge key", lambda: slurm.learn_key(session, self._facts))

    def _once(self, what: str, work: Callable[[], object]) -> None:
        with self.session.locks[what]:
            if what not in self.session.once:
                work()
                self.session.once.add(what)


def _differences(node: Node) -> list[Difference]:
    roles = roles_of(node.context.cluster)
    changes = [*maintenance.unfinished_turn(node), *node.differences(roles), *kubectl.label_changes(node)]
    edited = [c.resource for c in changes if isinstance(c.resource, File) and c.found == "other content"]
    diffs = _diffs(node, edited) if edited else {}
    redact = node.shell.redact
    return [
        replace(one, found=redact(one.found), wanted=redact(one.wanted), diff=diffs.get(one.resource))
        for one in (_difference(node, change) for change in changes)
    ]


def _difference(node: Node, change: Change) -> Difference:
    disturbs = change.resource.disturbs
    # A reload of systemd harms only containers, and none may be there.
    harmless = disturbs == Disturbs.CONTAINERS and node.harmless_ceiling >= disturbs
    return Difference(
        host=node.plan.name,
        role=change.role,
        resource=change.resource.label,
        found="unknown" if change.found is None else change.found,
        wanted=change.wanted or getattr(change.resource, "wanted", "as declared"),
        disturbs=(Disturbs.NOTHING if harmless else disturbs).name.lower(),
        unobserved=change.waits_for if change.found is None else None,
    )


def _content(number: int, file: File) -> Probe[bytes | None]:
    """None unless anyone on the node could read it."""
    path = quote(file.path)
    command = f'if [ -n "$(find -L {path} -perm -o=r)" ]; then head -c {_LARGEST_FILE} {path} | base64; else echo -; fi'
    return Probe(f"content-{number}", command, lambda text: None if text.strip() == "-" else base64.b64decode(text))


def _diffs(node: Node, files: Sequence[File]) -> dict[str, str]:
    """By label."""
    probes = {file: _content(number, file) for number, file in enumerate(files) if file.mode & 0o004}
    facts, diffs = Facts(node.shell.read(probes.values()) if probes else {}), {}
    for file in files:
        found = facts.maybe(probes[file]) if file in probes else None
        if found is None:
            diffs[file.label] = _PRIVATE
        elif b"\0" in found + file.content or len(found) == _LARGEST_FILE:
            diffs[file.label] = "(not shown: the file is binary, or too long)"
        else:
            sides = (node.shell.redact(side.decode(errors="replace")).splitlines() for side in (found, file.content))
            lines = difflib.unified_diff(next(sides), next(sides), "found", "wanted", lineterm="", n=2)
            diffs[file.label] = "\n".join(lines) or "(only the line ends differ)"
    return diffs

"""One node during a run: what was read of it, what differs, and making it so."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

import gevent
from pyinfra import logger

from rackwright.errors import NodeError
from rackwright.facts.gpu import GPU_USERS
from rackwright.facts.node import OF_DEVICES, node_probes
from rackwright.facts.probe import Facts, Probe, Reading, Unobserved
from rackwright.facts.schedulers import SCHEDULED_BY, is_scheduled
from rackwright.facts.software import UNITS
from rackwright.facts.system import DKMS, MODULES
from rackwright.facts.upkeep import NEW, NEW_FILE, TURN, WRITTEN
from rackwright.report.text import describe, printable
from rackwright.roles import acceptance, adapted, declaring, roles_of, subnet_manager
from rackwright.roles.context import Context
from rackwright.roles.front import PROXY
from rackwright.roles.replica import UNIT_PREFIX
from rackwright.run import claim
from rackwright.run.shell import Output, Shell
from rackwright.run.way_out import open_way
from rackwright.state import batches
from rackwright.state.files import Artifact, File
from rackwright.state.packages import Package
from rackwright.state.resource import Change, Disturbs, Resource, diff
from rackwright.state.settings import Setting
from rackwright.state.stored import Stored, stored_probe
from rackwright.state.units import RELOAD, Service, Unit

_Value = TypeVar("_Value")
_Key = tuple[str, str]
_LASTING = (TURN,)
_FRESH_SECONDS = 30
# These take seconds, and only a package, a build or a firmware setting changes their answers.
_SLOW = (DKMS.name, "mlxconfig")
# NVIDIA's build logs its commands, which are full of -Werror and of messages that it would echo.
_COMPILER_ERRORS = (
    r"grep -shiE '(^|[ :])error: |\*\*\* ' /var/lib/dkms/*/*/build/make.log | grep -v 'echo ' | head -n 5"
)


def _lasts(probe: Probe[Any], deep: bool) -> bool:
    return probe in _LASTING or (not deep and probe.name.startswith(_SLOW))


def _touches_no_device(resource: Resource) -> bool:
    if isinstance(resource, File):
        return resource.then in (None, RELOAD)
    return isinstance(resource, Unit) and resource.boot != "retired"


def _downloads(change: Change) -> bool:
    """A setting may run an installer that fetches packages, and the repair of the package database does."""
    resource = change.resource
    return isinstance(resource, Package | Artifact) or (isinstance(resource, Setting) and resource.installs_packages)


def _key(change: Change) -> _Key:
    return change.role, change.resource.label


class Node:
    def __init__(self, shell: Shell, blank: Context, contexts: MutableMapping[str, Context]) -> None:
        self.shell = shell
        self.plan = blank.node
        self.in_service = True
        """Its GPUs were usable when the run began, so something may be using them. Or others rely on it."""
        self.roles: Sequence[str] = ()
        """Of the deploy that is under way."""
        self.foreseen = False
        """The preview has found disturbing changes that may be made."""
        self.changed = False
        self.actions = 0
        self.drained: set[str] = set()
        """Replicas that this run stopped, and will start again itself."""
        self.held_because: str | None = None
        self.failure: Exception | None = None
        """Of work that was done on it in another node's turn."""
        self._untouched = False
        self._builds_known = False
        """`dkms status` is slow, and only a package or a build changes its answer."""
        self._blank = blank
        self._every_role = roles_of(blank.cluster) | {acceptance.NAME: adapted(acceptance.declare)}
        self._contexts = contexts
        self._stored: Stored | None = None
        self._paths: set[str] = set()
        """Of every file that it has been asked about."""
        self._stale: set[str] = set()
        """Probes whose answers a change may have outdated."""
        self._asked_apart: dict[str, Reading] = {}
        self._read_at = -float("inf")
        self._made: set[_Key] = set()
        self._outstanding: dict[_Key, Change] = {}

    def say(self, message: str, level: int = logging.INFO) -> None:
        for line in printable(self.shell.redact(message)).splitlines():
            logger.log(level, "%s%s", self.shell.host.print_prefix, line)

    @contextmanager
    def reminding(self, message: str) -> Iterator[None]:
        """A line every minute, because a build takes many and a download may take hours."""

        def remind() -> None:
            for minutes in count(1):
                gevent.sleep(60)
                self.say(f"{message} ({minutes} min)")

        reminder = gevent.spawn(remind)
        try:
            yield
        finally:
            reminder.kill()

    @property
    def context(self) -> Context:
        if self.plan.name not in self._contexts:
            self.refresh()
        elif self._stale:
            self._read_again(self._stale)
        return self._contexts[self.plan.name]

    def fact(self, probe: Probe[_Value]) -> _Value:
        """It reads nothing else again."""
        if self.plan.name not in self._contexts or probe.name in self._stale:
            return self.context.facts[probe]
        return self._contexts[self.plan.name].facts[probe]

    def refresh(self, also: Collection[Probe[Any]] = ()) -> None:
        """Read it again. The answers to `also` are kept until they are asked for again."""
        earlier = self._contexts[self.plan.name].facts.readings if self._builds_known else {}
        kept = {DKMS.name: earlier[DKMS.name]} if DKMS.name in earlier and DKMS.name not in self._stale else {}
        wanted = (probe for probe in self._probes() if probe.name not in kept)
        self._take(kept | self.shell.read([*wanted, *also]), also)
        self._read_at = time.monotonic()

    def survey(self, also: Collection[Probe[Any]], without: Collection[Probe[Any]], paths: Collection[str]) -> None:
        """`refresh`, for a node that will not be changed. If its files are among `paths`, that saves a command."""
        wanted = (probe for probe in self._probes() if probe not in without)
        readings, stored = self._read_with_files([*wanted, *also], paths)
        self._take(readings, also)
        self._stored = stored

    def _read_with_files(
        self, probes: Iterable[Probe[Any]], paths: Collection[str]
    ) -> tuple[dict[str, Reading], Stored | None]:
        """The files come along, or they would be the next command."""
        if not paths:
            return self.shell.read(probes), None
        files = stored_probe(paths)
        readings = self.shell.read([*probes, files])
        return {name: one for name, one in readings.items() if name != files.name}, Facts(readings).maybe(files)

    def read_more(self, also: Collection[Probe[Any]]) -> None:
        """`refresh`, for a run that has changed nothing. What has just been read is not read again."""
        if self._stale or time.monotonic() - self._read_at > _FRESH_SECONDS:
            self.refresh(also)
        elif also:
            earlier, asked = self._contexts[self.plan.name].facts.readings, {probe.name for probe in also}
            self._take({name: one for name, one in earlier.items() if name not in asked} | self.shell.read(also), also)

    def _take(self, readings: dict[str, Reading], also: Collection[Probe[Any]]) -> None:
        for probe in also:
            self._asked_apart.pop(probe.name, None)
        self._asked_apart |= {probe.name: readings[probe.name] for probe in also if probe.name in readings}
        self._learn(self._asked_apart | readings)
        self._stale, self._builds_known = set(), True
        if not also:
            self._stored = None

    def _learn(self, readings: dict[str, Reading]) -> None:
        earlier = self._contexts.get(self.plan.name, self._blank).facts
        self._contexts[self.plan.name] = replace(self._blank, facts=earlier.succeeded_by(readings))

    def _probes(self) -> list[Probe[Any]]:
        return [*node_probes(self._blank.cluster, self.plan), *self._blank.cluster.plugged.probes(self.plan)]

    def _read_again(self, names: Collection[str]) -> None:
        asked, actions = set(names), self.actions
        wanted = [probe for probe in self._probes() if probe.name in asked]
        readings, stored = self._read_with_files(wanted, () if self._stored else self._paths)
        kept = {name: one for name, one in self._contexts[self.plan.name].facts.readings.items() if name not in asked}
        self._learn(kept | readings)
        # Another node's work may ask while this one is being changed.
        if actions == self.actions:
            self._stale -= asked
            self._stored = stored or self._stored

    def begin(self) -> None:
        """Read it afresh, and forget what a preview saw."""
        self._builds_known = False
        self.refresh()
        self._outstanding.clear()
        facts = self.context.facts
        modules, units = facts.maybe(MODULES), facts.maybe(UNITS)
        duties = (PROXY, subnet_manager.UNIT, *SCHEDULED_BY)
        relied_on = facts[TURN] or (units and any(units[name].active for name in duties))
        self.in_service = self.plan.has_gpus and bool(modules is None or modules["nvidia"].loaded or relied_on)
        self._untouched = self.plan.has_gpus and not self.in_service and not facts[WRITTEN]

    @property
    def never_served(self) -> bool:
        """A first install that was interrupted may have loaded the driver."""
        facts = self.context.facts
        return not self.in_service or bool(facts.maybe(NEW) and not is_scheduled(facts))

    def differences(self, roles: Iterable[str]) -> list[Change]:
        return self._compare(list(roles))[0]

    def changes(self, roles: Iterable[str]) -> list[Change]:
        """The differences. It also reports each that has gone, because only that shows that it was made."""
        listed = list(roles)
        found, declared = self._compare(listed)
        still = {_key(change) for change in found}
        for key in [key for key in self._outstanding if key[0] in listed and key not in still]:
            gone = self._outstanding.pop(key)
            # A resource can also go because it is no longer asked for. A removed package is never declared again.
            if key in declared or key in self._made:
                self.say(f"changed  {describe(gone)}" if gone.found is not None else f"in place  {key[0]}: {key[1]}")
        found = [c for c in found if not (isinstance(c.resource, Service) and c.resource.name in self.drained)]
        for change in found:
            if _key(change) not in self._outstanding or self._outstanding[_key(change)].found is None:
                self._outstanding[_key(change)] = change
        return found

    def _compare(self, roles: Sequence[str]) -> tuple[list[Change], set[_Key]]:
        """After a change, only what these roles look at is read again. Most probes would be asked in vain."""
        while self._stale:
            latest = self._contexts[self.plan.name]
            trial = replace(latest, facts=latest.facts.apart())
            with suppress(Unobserved):
                for role in roles:
                    diff(role, self._every_role[role](trial), trial.facts, Stored({}))
            if not trial.facts.used & self._stale:
                break
            self._read_again(trial.facts.used & self._stale)
        context = self._contexts.get(self.plan.name) or self.context
        declared = {role: list(self._every_role[role](context)) for role in roles}
        paths = [path for own in declared.values() for resource in own for path in resource.paths]
        if not self._stored or not self._stored.covers(paths):
            if not self._stale and acceptance.NAME not in roles:
                # Every role's files at once, so that the next role needs no command of its own.
                others = (role(context) for name, role in declaring(context.cluster).items() if name not in declared)
                paths += [path for own in others for resource in own for path in resource.paths]
            self._paths.update(paths)
            probe = stored_probe(self._paths)
            self._stored = Facts(self.shell.read([probe]))[probe] if paths else Stored({})
        found = [change for role in roles for change in diff(role, declared[role], context.facts, self._stored)]
        return found, {(role, resource.label) for role in roles for resource in declared[role]}

    @property
    def harmless_ceiling(self) -> Disturbs:
        """The most that may be done to it with no questions asked."""
        if not self.in_service:
            return Disturbs.REBOOT
        if GPU_USERS.name in self._stale:
            self._read_again([GPU_USERS.name])
        users = self._contexts[self.plan.name].facts.maybe(GPU_USERS)
        # A replica's own container has its GPUs through CDI, which a reload leaves alone.
        at_risk = users is None or any(u.in_container and f"/{UNIT_PREFIX}" not in u.cgroup for u in users)
        return Disturbs.NOTHING if at_risk else Disturbs.CONTAINERS

    def doable(self, role: str, ceiling: Disturbs) -> list[Change]:
        return [change for change in self.changes([role]) if change.doable and change.resource.disturbs <= ceiling]

    def converge(self, roles: Iterable[str], ceiling: Disturbs) -> None:
        for role in roles:
            tried: set[_Key] = set()
            while due := self.doable(role, ceiling):
                if stuck := [describe(change) for change in due if _key(change) in tried]:
                    raise NodeError("\n".join(["this was set, but did not take effect:", *stuck]))
                for batch in batches.batches(due):
                    self.make(batch)
                    tried.update(map(_key, batch))
                    if type(batch[0].resource) is Package:
                        # Packages bring tools, units and modules, so what was read before them is stale.
                        break
                deep = any(isinstance(c.resource, Package) or c.resource.disturbs == Disturbs.REBOOT for c in due)
                kept = OF_DEVICES if all(_touches_no_device(change.resource) for change in due) else ()
                self._stale |= {one.name for one in self._probes() if not (_lasts(one, deep) or one in kept)}
                self._stored = None

    def way_out(self, for_packages: bool = False) -> str:
        """The first lines of a script that downloads."""
        return open_way(self.shell, self._contexts.get(self.plan.name) or self.context, for_packages)

    def make(self, changes: Sequence[Change]) -> None:
        resources = [change.resource for change in changes]
        more = f" and {len(resources) - 3} more" if len(resources) > 3 else ""
        doing = f"{changes[0].role}: {', '.join(resource.label for resource in resources[:3])}{more}"
        self.say(f"working on {doing}")
        self.changed = True
        # Also when it fails halfway.
        deep = any(isinstance(one, Package) or one.disturbs == Disturbs.REBOOT for one in resources)
        self._builds_known &= not deep
        self._made.update(map(_key, changes))
        script = batches.script(resources)
        if any(_downloads(change) for change in changes):
            script = self.way_out(for_packages=True) + script
        if self._untouched:
            script, self._untouched = f": >{NEW_FILE}\n{script}", False
        events = [
            {"event": "change", "role": c.role, "resource": c.resource.label, "found": c.found, "wanted": c.wanted}
            for c in changes
        ]
        seconds = sum(resource.seconds for resource in resources)
        with self.reminding(f"still working on {doing}"):
            # systemd sees a service's start through by itself, and that may take hours.
            output = self.act(script, seconds, events, outlives=not isinstance(resources[0], Service))
        if not output.ok:
            raise NodeError(f"{doing} failed:\n{output.tail()}{self._compiler_errors(output.text)}")

    def act(self, script: str, seconds: int, events: Iterable[claim.Event], outlives: bool = False) -> Output:
        """A change, made under this run's claim and noted in the node's record."""
        self.shell.exclusive = True
        script = claim.recorded(script, events)
        output = self.shell.run(claim.outliving(script) if outlives else script, seconds)
        self.actions += 1
        self._stored = None
        return output

    def do(self, script: str, seconds: int, doing: str, outlives: bool = False) -> None:
        self._builds_known &= not outlives
        output = self.act(script, seconds, [{"event": doing}], outlives)
        if not output.ok:
            raise NodeError(f"{doing} failed:\n{self.shell.redact(output.tail())}")

    def _compiler_errors(self, output: str) -> str:
        if "make.log" not in output:
            return ""
        errors = self.shell.run(_COMPILER_ERRORS, 30).tail(10)
        return f"\nThe module did not build, so the node was not rebooted. The compiler said:\n{errors}"

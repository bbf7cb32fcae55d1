"""systemd units. Starting at boot and running now are apart, because only the second can disturb."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from shlex import join, quote
from typing import Literal, Self

from rackwright.facts.probe import Facts, Unobserved
from rackwright.facts.software import UNITS, UnitState
from rackwright.state.delegate import commands_of
from rackwright.state.files import File
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.stored import Stored

RELOAD = "systemctl daemon-reload"


def stamp_path(unit: str) -> str:
    """Where a unit notes the hashes of the files that it started with."""
    return f"/run/{unit}.started"


def restart_command(unit: str, only_if_down: bool = False, along_with: Sequence[str] = ()) -> str:
    """Starts it afresh, and shows its log when it fails."""
    names = [quote(f"{one}.service") for one in (unit, *along_with)]
    name = " ".join(names)
    return (
        f"systemctl reset-failed {name} 2>/dev/null || true\n"
        f"systemctl {'start' if only_if_down else 'restart'} {name} ||\n"
        f"{{ journalctl -u {' -u '.join(names)} -n 25 --no-pager -o cat; exit 1; }}"
    )


def _installed(facts: Facts, unit: str) -> UnitState:
    state = facts[UNITS][unit]
    # Rackwright's own units come from a file that is declared before them. The others come with a package.
    if not state.exists and not unit.startswith("rackwright-"):
        raise Unobserved(f"{unit}.service is not installed yet")
    return state


@dataclass(frozen=True, kw_only=True)
class Unit(Resource):
    name: str
    boot: Literal["enabled", "masked", "retired"] = "enabled"
    """`retired` is stopped and disabled."""
    disturbs: Disturbs = Disturbs.CONTAINERS

    @property
    def label(self) -> str:
        return f"unit {self.name}"

    def compare(self, facts: Facts, stored: Stored) -> tuple[str, str]:
        state = _installed(facts, self.name) if self.boot == "enabled" else facts[UNITS][self.name]
        if self.boot == "retired":
            return "in use" if state.enabled or state.active else self.boot, self.boot
        return state.file_state or "absent", self.boot

    @classmethod
    def commands(cls, resources: Sequence[Self]) -> Iterator[str]:
        from pyinfra.operations import systemd

        # Together, because each command reloads systemd.
        for boot, units in groupby(resources, lambda unit: unit.boot):
            services = [f"{unit.name}.service" for unit in units]
            if boot == "enabled":
                # pyinfra's operation takes a static unit for enabled, and can't mask.
                yield f"systemctl unmask --no-reload {join(services)}\nsystemctl enable {join(services)}"
            elif boot == "masked":
                yield f"systemctl mask {join(services)}"
            else:
                for service in services:
                    yield from commands_of(systemd.service, service=service, running=False, enabled=False)


@dataclass(frozen=True, kw_only=True)
class Service(Resource):
    """A running unit. With `inputs`, one that was started with just those files."""

    name: str
    inputs: tuple[File, ...] = ()
    limit: int = 300
    disturbs: Disturbs = Disturbs.CONTAINERS

    @property
    def label(self) -> str:
        return f"service {self.name}"

    @property
    def paths(self) -> Sequence[str]:
        return (stamp_path(self.name),) if self.inputs else ()

    @property
    def seconds(self) -> int:
        return self.limit

    def compare(self, facts: Facts, stored: Stored) -> tuple[str, str]:
        state = _installed(facts, self.name).state
        if state == "active" and self.inputs:
            stamp = stored[stamp_path(self.name)]
            listing = "".join(f"{file.sha256}  {file.path}\n" for file in self.inputs)
            if not stamp or stamp.sha256 != sha256(listing.encode()).hexdigest():
                return "started with other settings", "active"
        return state, "active"

    @classmethod
    def commands(cls, resources: Sequence[Self]) -> Iterator[str]:
        return (restart_command(service.name) for service in resources)

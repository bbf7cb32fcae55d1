"""Packages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from rackwright.facts.probe import Facts
from rackwright.facts.software import PACKAGES
from rackwright.state.delegate import commands_of
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.stored import Stored


@dataclass(frozen=True, kw_only=True)
class Package(Resource):
    name: str
    version: str | None = None
    """None takes whichever the distribution has."""
    disturbs: Disturbs = Disturbs.CONTAINERS

    @property
    def label(self) -> str:
        return f"package {self.name}"

    @property
    def seconds(self) -> int:
        return 3600

    def compare(self, facts: Facts, stored: Stored) -> tuple[str, str]:
        found = facts[PACKAGES].get(self.name)
        return found or "absent", self.version or found or "installed"

    @property
    def request(self) -> str:
        return f"{self.name}={self.version}" if self.version else self.name

    @classmethod
    def commands(cls, resources: Sequence[Self]) -> Iterator[str]:
        from pyinfra.operations import apt

        # Ubuntu's needrestart would otherwise restart services, a replica among them.
        yield "export NEEDRESTART_SUSPEND=1"
        yield from commands_of(
            apt.packages,
            packages=[package.request for package in resources],
            update=True,
            no_recommends=True,
            allow_downgrades=True,
            extra_install_args="-o DPkg::Lock::Timeout=600",
        )

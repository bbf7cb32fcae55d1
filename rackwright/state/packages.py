"""Packages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Self

from rackwright.facts.probe import Facts
from rackwright.facts.software import PACKAGES
from rackwright.state.delegate import commands_of
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.stored import Stored

# DPkg::Lock::Timeout doesn't cover the lock on the lists, which apt-daily holds soon after a boot.
_UPDATE = """\
tries=0
until said=$(LC_ALL=C apt-get update 2>&1); do
  case $said in *"Could not get lock"*) [ $((tries += 1)) -gt 200 ] || { sleep 3; continue; } ;; esac
  echo "$said"; exit 1
done"""


@dataclass(frozen=True, kw_only=True)
class Package(Resource):
    name: str
    version: str | None = None
    """None takes whichever the distribution has."""
    present: bool = True
    disturbs: Disturbs = Disturbs.CONTAINERS

    @property
    def label(self) -> str:
        return f"package {self.name}"

    @property
    def seconds(self) -> int:
        return 3600

    def compare(self, facts: Facts, stored: Stored) -> tuple[str, str]:
        found = facts[PACKAGES].get(self.name)
        return found or "absent", (self.version or found or "installed") if self.present else "absent"

    @property
    def request(self) -> str:
        """As `apt-get install` takes it."""
        if not self.present:
            return f"{self.name}-"
        return f"{self.name}={self.version}" if self.version else self.name

    @classmethod
    def commands(cls, resources: Sequence[Self]) -> Iterator[str]:
        from pyinfra.operations import apt

        # Ubuntu's needrestart would otherwise restart services, a replica among them.
        yield "export NEEDRESTART_SUSPEND=1"
        wanted = [package.request for package in resources if package.present]
        unwanted = [package for package in resources if not package.present]
        options = "-o DPkg::Lock::Timeout=600"
        if not wanted:
            names = [package.name for package in unwanted]
            yield from commands_of(apt.packages, packages=names, present=False, extra_uninstall_args=options)
            return
        yield _UPDATE
        yield from commands_of(
            apt.packages,
            packages=wanted,
            no_recommends=True,
            allow_downgrades=True,
            # In one transaction, so that the old packages go only if the new ones can come.
            extra_install_args=" ".join([options, *(quote(package.request) for package in unwanted)]),
        )

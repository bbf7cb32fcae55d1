"""What every resource has, and the comparison of declarations with a node."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from rackwright.facts.probe import Facts, Unobserved
from rackwright.state.stored import Stored


class Disturbs(IntEnum):
    NOTHING = 0
    CONTAINERS = 1
    """A reload of systemd takes the GPUs from containers that were started with `--gpus`."""
    SERVICE = 2
    GPUS = 3
    LINKS = 4
    REBOOT = 5


@dataclass(frozen=True, kw_only=True)
class Resource(ABC):
    reason: str
    disturbs: Disturbs = Disturbs.NOTHING
    waits_for: str | None = None
    """Why it can't be made so yet."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Names it in reports. Unique on a node, and the same before and after a reboot."""

    @property
    def paths(self) -> Sequence[str]:
        """The files that `compare` needs the state of."""
        return ()

    @property
    def only_by_reboot(self) -> bool:
        return False

    @property
    def seconds(self) -> int:
        """How long making it so may take."""
        return 300

    @abstractmethod
    def compare(self, facts: Facts, stored: Stored) -> tuple[str, str]:
        """What was found and what is wanted. Raises Unobserved when it can't tell."""

    @classmethod
    @abstractmethod
    def commands(cls, resources: Sequence[Self]) -> Iterable[str]:
        """Shell that makes neighbouring resources of this type so, together."""


@dataclass(frozen=True)
class Change:
    role: str
    resource: Resource
    found: str | None
    """None when it could not be observed."""
    wanted: str
    waits_for: str | None

    @property
    def doable(self) -> bool:
        return not self.waits_for and not self.resource.only_by_reboot


def diff(role: str, resources: Iterable[Resource], facts: Facts, stored: Stored) -> list[Change]:
    changes = []
    for resource in resources:
        try:
            found, wanted = resource.compare(facts, stored)
        except Unobserved as reason:
            changes.append(Change(role, resource, None, "", resource.waits_for or str(reason)))
        else:
            if found != wanted:
                changes.append(Change(role, resource, found, wanted, resource.waits_for))
    return changes

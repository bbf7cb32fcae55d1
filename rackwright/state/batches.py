"""Which changes share one command on the node, and what that command is."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from rackwright.state.files import File
from rackwright.state.resource import Change, Resource
from rackwright.state.units import RELOAD, Unit


def batches(changes: Iterable[Change]) -> list[list[Change]]:
    """Neighbours of one type, in order. Units that are enabled right after their files go with those."""
    found: list[list[Change]] = []
    for _, group in groupby(changes, lambda change: type(change.resource)):
        own = list(group)
        if found and _ends_with_a_reload(found[-1]) and all(_enables(change.resource) for change in own):
            found[-1] += own
        else:
            found.append(own)
    return found


def script(resources: Sequence[Resource]) -> str:
    """For one batch."""
    files = [one for one in resources if isinstance(one, File)]
    units = [one for one in resources if isinstance(one, Unit)]
    if files and units:
        # Enabling reloads systemd too. As the files' follow-up, it is owed until it has succeeded.
        enable = "\n".join(Unit.commands(units))
        resources = [replace(file, then=enable) if file.then == RELOAD else file for file in files]
    return "\n".join(type(resources[0]).commands(resources))


def _enables(resource: Resource) -> bool:
    return type(resource) is Unit and resource.boot == "enabled"


def _ends_with_a_reload(batch: Sequence[Change]) -> bool:
    """A follow-up that comes after the reload may rely on it, and must have succeeded before a unit is enabled."""
    files = [change.resource for change in batch if type(change.resource) is File]
    follow_ups = list(dict.fromkeys(file.then for file in files if file.then))
    return len(files) == len(batch) and follow_ups[-1:] == [RELOAD]

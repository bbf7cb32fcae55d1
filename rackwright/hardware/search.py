"""Finding the slow among many, when only groups can be measured. A round measures its groups side by side."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)
Round = Callable[[list[tuple[Member, ...]]], Sequence[bool]]
"""Says of each group whether it was fast enough. No member is in two groups."""

_TRIES_AMONG_SUSPECTS = 3


@dataclass
class Pairing(Generic[Member]):
    proven: set[Member] = field(default_factory=set)
    slow: set[Member] = field(default_factory=set)
    """Slow beside a proven partner. Whoever is in neither set never had one."""
    tried: dict[Member, list[tuple[Member, ...]]] = field(default_factory=lambda: defaultdict(list))


def pair_off(
    members: Sequence[Member], measure: Round[Member], affinity: Callable[[Member, Member], int]
) -> Pairing[Member]:
    """A fast pair proves both. Each member of a slow pair then meets a proven one, so a few slow take two rounds.

    Of two partners, the one with the higher affinity is taken, and one with 0 never.
    """
    found: Pairing[Member] = Pairing()
    while pairs := _next_pairs(members, found, affinity):
        for pair, fast in zip(pairs, measure(pairs), strict=True):
            if fast:
                found.proven.update(pair)
            elif found.proven & set(pair):
                found.slow.update(set(pair) - found.proven)
            for member in pair:
                found.tried[member].append(pair)
    return found


def _next_pairs(
    members: Sequence[Member], found: Pairing[Member], affinity: Callable[[Member, Member], int]
) -> list[tuple[Member, ...]]:
    def patient(member: Member) -> bool:
        return len(found.tried[member]) < _TRIES_AMONG_SUSPECTS

    free = dict.fromkeys(member for member in members if member not in found.slow)
    pairs: list[tuple[Member, ...]] = []
    for member in members:
        if member not in free or member in found.proven:
            continue
        # A suspect that has been proven since is worth meeting again, but a new partner tells more.
        met = {other for pair in found.tried[member] for other in pair}
        ranks = {
            other: (other in found.proven, other not in met, closeness)
            for other in free
            if other in found.proven or (other not in met and patient(member) and patient(other))
            if other != member and (closeness := affinity(member, other))
        }
        if ranks:
            partner = max(ranks, key=ranks.__getitem__)
            del free[member], free[partner]
            pairs.append((member, partner))
    return pairs


def halve(group: Sequence[Member], measure: Round[Member]) -> list[tuple[Member, ...]]:
    """Of a slow group, the smallest parts that are still slow. That is the group itself if both halves are fast."""
    smallest, slow = [], [tuple(group)]
    while slow:
        smallest += [part for part in slow if len(part) < 4]
        halves = {part: (part[: len(part) // 2], part[len(part) // 2 :]) for part in slow if len(part) >= 4}
        groups = [half for both in halves.values() for half in both]
        slow = [half for half, fast in zip(groups, measure(groups) if groups else (), strict=True) if not fast]
        smallest += [part for part, both in halves.items() if not set(both) & set(slow)]
    return smallest

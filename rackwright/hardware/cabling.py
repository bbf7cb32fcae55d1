"""A fabric's cables, and what is wrong with them, judged by the pattern that most of them follow."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise

RailName = int | str


@dataclass(frozen=True, order=True)
class End:
    device: str
    """Unique: a GUID or a chassis id."""
    name: str
    port: str
    switch: bool

    def __str__(self) -> str:
        return f"{self.name} port {self.port}" if self.switch else self.name


@dataclass(frozen=True)
class Cable:
    """`near` is the host's end, where it has one."""

    near: End
    far: End
    gbps: float | None = None
    rate: str = ""
    host: str | None = None
    rail: RailName | None = None

    @property
    def joins_switches(self) -> bool:
        return self.near.switch and self.far.switch

    def __str__(self) -> str:
        return f"{self.near} to {self.far}"


@dataclass(frozen=True)
class Flaw:
    text: str
    cables: tuple[Cable, ...] = ()
    switches: tuple[str, ...] = ()
    """The devices whose hosts all suffer."""
    certain: bool = True


def natural(text: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (0, part) for part in re.split(r"([0-9]{1,18})", text)]


class Cabling:
    def __init__(self, cables: Iterable[Cable]) -> None:
        self.cables = list(cables)
        self.names = {end.device: end.name for cable in self.cables for end in (cable.near, cable.far) if end.switch}
        self.downlinks: dict[str, list[Cable]] = defaultdict(list)
        self.uplinks: dict[str, list[Cable]] = defaultdict(list)
        """By switch, turned so that it is the near end."""
        for cable in self.cables:
            if cable.joins_switches:
                self.uplinks[cable.near.device].append(cable)
                self.uplinks[cable.far.device].append(Cable(cable.far, cable.near, cable.gbps, cable.rate))
            elif cable.far.switch:
                self.downlinks[cable.far.device].append(cable)

    @cached_property
    def leaves(self) -> list[str]:
        """A spine with a management server on it has far fewer hosts than the switches that it joins."""

        def hosts(switch: str) -> int:
            return len(self.downlinks.get(switch, ()))

        def is_spine(switch: str) -> bool:
            neighbours = {cable.far.device for cable in self.uplinks.get(switch, ())}
            return len(neighbours) > 1 and sum(hosts(n) >= 3 * hosts(switch) for n in neighbours) * 2 > len(neighbours)

        return sorted((s for s in self.names if hosts(s) and not is_spine(s)), key=lambda s: natural(self.names[s]))

    def hosts_behind(self, flaw: Flaw) -> set[str]:
        cables = [*flaw.cables, *(cable for switch in flaw.switches for cable in self.downlinks.get(switch, ()))]
        return {cable.host for cable in cables if cable.host}

    @cached_property
    def by_host(self) -> dict[str, dict[RailName, Cable]]:
        hosts: dict[str, dict[RailName, Cable]] = defaultdict(dict)
        for cable in self.cables:
            if cable.host and cable.rail is not None and cable.far.switch:
                hosts[cable.host][cable.rail] = cable
        return dict(hosts)

    @cached_property
    def misplaced(self) -> list[Flaw]:
        """Two cables that are each where the other belongs are a swap. A lone stray may be meant."""
        strays = {cable: leaf for host in self.by_host for cable, leaf in self._strays(host)}
        flaws, swapped = [], set[Cable]()
        # A host's own cables first, because that is the slip that people make.
        for one, other in sorted(combinations(strays, 2), key=lambda pair: pair[0].host != pair[1].host):
            crossed = strays[one] == other.far.device and strays[other] == one.far.device
            if crossed and not {one, other} & swapped:
                swapped |= {one, other}
                flaws.append(Flaw(f"swap the cable from {one} with the cable from {other}", (one, other)))
        for cable in (cable for cable in strays if cable not in swapped):
            text = f"the cable from {cable} belongs on {self.names[strays[cable]]}, like that of its neighbours"
            flaws.append(Flaw(text, (cable,), certain=False))
        return flaws

    def _strays(self, host: str) -> Iterable[tuple[Cable, str]]:
        """Hosts that use much the same leaves are one unit, and should put each rail on the same leaf."""
        own = self.by_host[host]
        leaves = {cable.far.device for cable in own.values()}
        shared = Counter(
            other for leaf in leaves for other in {c.host for c in self.downlinks[leaf]} & self.by_host.keys()
        )
        unit = [other for other, count in shared.items() if other and count * 2 >= len(leaves)]
        for rail, cable in own.items():
            voters = [other for other in unit if rail in self.by_host[other]]
            votes = Counter(self.by_host[other][rail].far.device for other in voters)
            leaf, count = votes.most_common(1)[0]
            if len(voters) == 2 and count == 1:
                # One against one. The host whose leaves run in the order of its rails is taken as right.
                other = next(voter for voter in voters if voter != host)
                if self._disorder(host) >= self._disorder(other) and len(own) > 1:
                    yield cable, self.by_host[other][rail].far.device
            elif leaf != cable.far.device and count * 2 > len(voters):
                yield cable, leaf

    def _disorder(self, host: str) -> int:
        cables = sorted(self.by_host[host].items(), key=lambda item: natural(str(item[0])))
        return sum(natural(one.far.name) > natural(two.far.name) for (_, one), (_, two) in pairwise(cables))

    @cached_property
    def designed_uplinks(self) -> dict[str, dict[str, int]]:
        """For each leaf, the cables to each spine that most of the leaves around it have."""
        counts = {
            leaf: Counter(c.far.device for c in self.uplinks.get(leaf, ()) if c.far.device not in self.leaves)
            for leaf in self.leaves
        }
        designed = {}
        for leaf, own in counts.items():
            peers = [theirs for theirs in counts.values() if theirs.keys() & own.keys()]
            spines = {spine for theirs in peers for spine in theirs}
            tallies = {spine: Counter(theirs[spine] for theirs in peers) for spine in spines}
            usual = {spine: max(tally, key=lambda n: (tally[n], n)) for spine, tally in tallies.items()}
            designed[leaf] = {spine: count for spine, count in usual.items() if count}
        return designed

    @cached_property
    def missing_uplinks(self) -> list[Flaw]:
        def to(leaf: str, spine: str) -> list[Cable]:
            return [cable for cable in self.uplinks[leaf] if cable.far.device == spine]

        gaps = {
            leaf: {spine: len(to(leaf, spine)) - count for spine, count in designed.items()}
            for leaf, designed in self.designed_uplinks.items()
        }
        flaws = []
        extras = [(leaf, spine) for leaf, own in gaps.items() for spine, gap in own.items() if gap > 0]
        for (one, first), (other, second) in combinations(extras, 2):
            if gaps[one].get(second, 0) < 0 < gaps[one][first] and gaps[other].get(first, 0) < 0 < gaps[other][second]:
                for leaf, more, fewer in ((one, second, first), (other, first, second)):
                    gaps[leaf][more] += 1
                    gaps[leaf][fewer] -= 1
                cables = _odd_cable(to(one, first)), _odd_cable(to(other, second))
                text = f"at the spines, swap the cable from {cables[0]} with the cable from {cables[1]}"
                flaws.append(Flaw(text, cables, (one, other)))
        for leaf, own in gaps.items():
            designed = self.designed_uplinks[leaf]
            short = [
                f"{designed[spine] + gap} of {designed[spine]} cables to {self.names[spine]}"
                for spine, gap in sorted(own.items(), key=lambda item: natural(self.names[item[0]]))
                if gap < 0
            ]
            if short:
                flaws.append(Flaw(f"{self.names[leaf]} has {', '.join(short)}", switches=(leaf,), certain=False))
        return flaws

    @cached_property
    def slow_uplinks(self) -> list[Flaw]:
        return [
            Flaw(text, (cable,), (cable.near.device, cable.far.device))
            for cable, text in _slower_than_most([cable for cable in self.cables if cable.joins_switches])
        ]

    @cached_property
    def slow_downlinks(self) -> list[Flaw]:
        """An older adapter is slower too, so only a link that has lost lanes is certain."""
        return [
            Flaw(text, (cable,), certain=cable.rate.startswith("1x") or cable.rate.endswith("SDR"))
            for cable, text in _slower_than_most([cable for cable in self.cables if not cable.joins_switches])
        ]

    @cached_property
    def oversubscription(self) -> dict[str, float]:
        """For each leaf with uplinks, what its hosts can send over what the design carries up.

        Missing and slow uplinks are counted as whole here, so that one fault is one finding.
        """
        ratios = {}
        for leaf in self.leaves:
            if up := self.uplinks.get(leaf):
                cables = max(len(up), sum(self.designed_uplinks[leaf].values()))
                rate = max(cable.gbps or 0 for cable in up)
                if rate:
                    ratios[leaf] = sum(cable.gbps or 0 for cable in self.downlinks[leaf]) / (cables * rate)
        return ratios


def _odd_cable(bundle: Sequence[Cable]) -> Cable:
    """Of parallel cables, the one whose port on the leaf is farthest from the others'."""
    ports = {cable: sum(number for number, _ in natural(cable.near.port)) for cable in bundle}
    return max(bundle, key=lambda cable: sum(abs(ports[cable] - port) for port in ports.values()))


def _slower_than_most(cables: Sequence[Cable]) -> Iterable[tuple[Cable, str]]:
    rates = Counter((cable.gbps, cable.rate) for cable in cables if cable.gbps)
    usual, rate = max(rates, key=lambda key: (rates[key], key), default=(0, ""))
    for cable in cables:
        if cable.gbps and cable.gbps < usual:
            yield cable, f"{cable} runs at {cable.rate} ({cable.gbps:g} Gb/s), and most run at {rate} ({usual:g})"

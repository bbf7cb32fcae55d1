"""Many probes in one command, each with a time limit, and a failure that never looks like an answer."""

import base64
import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from shlex import join, quote
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_ANSWERS, _END = "rackwright-answers", "rackwright-end"
_TIMED_OUT = {124, 137}
_NOT_INSTALLED = 127
MAX_OUTPUT = 8_000_000
_SCRATCH = ("/dev/shm", "/run", "/tmp")
_MAX_READ = 8 * MAX_OUTPUT
# It outlives TERM, so that `timeout` goes on to kill the tools that ignore that.
# A probe that is ended must leave no status, and bash would run the EXIT trap with that of the command before.
_GROUP = """trap 'sleep 2' TERM
for probe; do
  (
    set --
    rackwright_files=$0/$probe
    trap 'trap - EXIT; exit' HUP INT PIPE TERM
    trap 'echo $? >"$rackwright_files.status"' EXIT
    . "$rackwright_files.sh"
  ) >>"$0/$probe.out" 2>>"$0/$probe.err" &
done; wait"""
_LOSES_TRAPS = re.compile(r"\b(exec|trap)\b")
# A tool that never stops talking would fill the node's memory long before its time is up. It is looked for less
# often as time goes on, because a node that is slow from lack of CPU would spend much of it on looking.
_END_FLOODS = f"""set -- 0.5 0.5 1 1
while sleep "${{1:-3}}" && [ -d "$work" ]; do
  [ $# = 0 ] || shift
  for flooded in $(find "$work" -size +{MAX_OUTPUT}c); do
    kill -9 $(find /proc/[0-9]*/fd -lname "$flooded" | cut -d/ -f3)
  done
done"""


class Unobserved(Exception):
    """The fact is unknown. The message says why."""


class ToolFailed(Unobserved):
    """The tool is missing or reported an error, which is itself something observed."""


@dataclass(frozen=True, eq=False)
class Probe(Generic[T]):
    name: str
    command: str
    parse: Callable[[str], T]
    seconds: int = 20


@dataclass(frozen=True)
class Reading:
    status: int | None
    """None when the probe had not ended by the deadline."""
    output: str
    errors: str = ""
    seconds: int | None = field(default=None, compare=False)
    """The time that it was given, where that may not be the probe's own."""

    @property
    def is_late(self) -> bool:
        return self.status is None or self.status in _TIMED_OUT


class Facts:
    """The readings of one node, parsed on first use."""

    def __init__(self, readings: Mapping[str, Reading], known: Mapping[Probe[Any], Any] | None = None) -> None:
        """`known` gives values outright, where there is no node to read."""
        self.readings = readings
        self.used: set[str] = set()
        """The probes that have been looked at."""
        self._values = dict(known or {})
        self._derived: dict[Hashable, Any] = {}

    def __getitem__(self, probe: Probe[T]) -> T:
        self.used.add(probe.name)
        if probe not in self._values:
            self._values[probe] = _interpret(probe, self.readings.get(probe.name))
        value: T = self._values[probe]
        return value

    def apart(self) -> "Facts":
        """The same answers, parsed once for both, with a record of its own of what is looked at."""
        twin = Facts(self.readings)
        twin._values = self._values
        return twin

    def succeeded_by(self, readings: Mapping[str, Reading]) -> "Facts":
        """An answer that is the same as before is not parsed again."""
        same = {name for name, reading in readings.items() if self.readings.get(name) == reading}
        return Facts(readings, {probe: value for probe, value in self._values.items() if probe.name in same})

    def derived(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For what every other node's checks would otherwise work out again."""
        if key not in self._derived:
            self._derived[key] = compute()
        value: T = self._derived[key]
        return value

    @property
    def gaps(self) -> list[str]:
        """The probes that were looked at, and had not ended in time."""
        late = {name for name, one in self.readings.items() if one.is_late}
        return sorted(late & self.used)

    def maybe(self, probe: Probe[T]) -> T | None:
        try:
            return self[probe]
        except Unobserved:
            return None


def _interpret(probe: Probe[T], reading: Reading | None) -> T:
    if reading is None:
        raise Unobserved(f"{probe.name}: no answer, or the answer was cut short")
    # Characters may take several bytes, and it was cut by bytes.
    if len(reading.output) >= MAX_OUTPUT // 4 and len(reading.output.encode(errors="replace")) >= MAX_OUTPUT:
        raise Unobserved(f"{probe.name}: the answer is too long (the limit is {MAX_OUTPUT // 10**6} MB)")
    if reading.is_late:
        raise Unobserved(f"{probe.name}: no answer within {reading.seconds or probe.seconds} s")
    if reading.status == _NOT_INSTALLED:
        raise ToolFailed(f"{probe.name}: the tool is not installed")
    if reading.status:
        # nvidia-smi prints its errors on stdout.
        said = (reading.errors.strip() or reading.output.strip()).partition("\n")[0][:300]
        raise ToolFailed(f"{probe.name}: {said or 'failed'} (exit status {reading.status})")
    try:
        return probe.parse(reading.output)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Unobserved(f"{probe.name}: the answer can't be understood ({str(error)[:200]})") from None


def _parse_clock_bounds(text: str) -> tuple[float, float]:
    least, most = map(float, text.split())
    return least, most


# How many seconds the node's clock is ahead of the controller's, at least and at most. Every bulk read gives it.
CLOCK_BOUNDS = Probe("clock-bounds", "", _parse_clock_bounds)


def deadline(probes: Iterable[Probe[Any]]) -> int:
    return max((probe.seconds for probe in probes), default=0) + 3


def bulk_script(probes: Iterable[Probe[Any]]) -> str:
    """Run the probes side by side. One that hangs where no signal reaches it is left behind.

    Starting programs is most of what a read costs, so those with the same limit are forks of one shell.
    """
    listed = list(probes)
    stores = "\n".join(f"store {quote(probe.name)} {quote(_keeping_traps(probe.command))}" for probe in listed)
    limits: dict[int, list[str]] = {}
    for probe in listed:
        limits.setdefault(probe.seconds, []).append(probe.name)
    starts = "\n".join(f"start {seconds} {join(names)}" for seconds, names in limits.items())
    # Commands travel in private files, so nothing in them shows in the process list.
    return f"""\
export LC_ALL=C PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"
for place in {" ".join(_SCRATCH)} ""; do
  [ -n "$place" ] || {{ echo "there is no room in any of {", ".join(_SCRATCH)}. Free some."; exit 1; }}
  work=$(mktemp -d -p "$place" 2>/dev/null) || continue
  if echo 2>/dev/null >"$work/room"; then break; else rm -rf "$work"; fi
done
# Answers may hold secrets, so they go even when the connection is cut.
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP PIPE TERM
groups=
store() {{ printf '%s\\n' "$2" >"$work/$1.sh"; }}
start() {{
  seconds=$1; shift
  timeout -k 1 "$seconds" sh -c {quote(_GROUP)} "$work" "$@" </dev/null >/dev/null 2>&1 &
  groups="$groups $!"
}}
{stores}
{starts}
{_END_FLOODS} </dev/null >/dev/null 2>&1 &
watcher=$!
[ -z "$groups" ] || wait $groups
# On TERM, a bash that has only just forked would run the trap above.
kill -9 $watcher
cd "$work"
truncate -cs '<{MAX_OUTPUT}' *.out
truncate -cs '<2000' *.err
printf '{_ANSWERS} '
gzip -1cf -- *.status *.out *.err 2>/dev/null | base64 -w0
printf '\\n{_END}\\n'
"""


def _keeping_traps(command: str) -> str:
    return f"(\n{command}\n)" if _LOSES_TRAPS.search(command) else command


def parse_bulk(output: str) -> dict[str, Reading]:
    """Other lines, such as a login banner, are passed over. An answer that isn't whole counts for nothing."""
    found = re.search(rf"^{_ANSWERS} (\S*)\n{_END}$", output, flags=re.M)
    try:
        files = dict(_members(base64.b64decode(found[1], validate=True))) if found else {}
        statuses = {
            name: files.get(f"{name}.status", "")
            for name, _, kind in (f.rpartition(".") for f in files)
            if kind == "out"
        }
        return {
            name: Reading(int(status) if status else None, files[f"{name}.out"], files.get(f"{name}.err", ""))
            for name, status in statuses.items()
        }
    except (ValueError, zlib.error):
        return {}


def _members(packed: bytes) -> Iterator[tuple[str, str]]:
    """gzip writes one member for each file, with its name after ten bytes of header, and a checksum."""
    room = _MAX_READ
    while packed:
        name, unpacker = packed[10 : packed.index(0, 10)], zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        content = unpacker.decompress(packed, MAX_OUTPUT + 1)
        room -= len(content)
        if not unpacker.eof or room < 0:
            raise ValueError("cut short, or too long")
        yield name.decode(), content.decode("utf-8", "replace")
        packed = unpacker.unused_data

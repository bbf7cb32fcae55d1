"""Work on many nodes at once, in which a slow node keeps no other waiting."""

import resource
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import gevent
from gevent import Greenlet
from gevent.event import Event
from gevent.lock import Semaphore

from rackwright.errors import NodeError

_Answer = TypeVar("_Answer")
# Logins cost the controller CPU, and a thousand at once would all run out of time.
_LOGINS = Semaphore(32)
_SLOW_SECONDS = 3


@contextmanager
def turn_to_log_in() -> Iterator[None]:
    """A login that turns out slow goes on, and gives its place to the next."""
    places, ended = _LOGINS, Event()
    places.acquire()
    gevent.spawn(ended.wait, _SLOW_SECONDS).link(lambda _: places.release())
    try:
        yield
    finally:
        ended.set()


def each(function: Callable[[str], _Answer], hosts: Sequence[str]) -> list[_Answer]:
    _allow_open_files(len(hosts))
    work = [gevent.spawn(_outcome, function, host) for host in hosts]
    gevent.joinall(work)
    return [_result(one) for one in work]


def _outcome(function: Callable[[str], _Answer], host: str) -> tuple[_Answer | None, Exception | None]:
    """gevent would print the traceback of an error that its caller is about to explain."""
    try:
        return function(host), None
    except Exception as error:
        return None, error


def _result(work: "Greenlet[Any, tuple[Any, Exception | None]]") -> Any:
    answer, error = work.get()
    if error:
        raise error
    return answer


def _allow_open_files(connections: int) -> None:
    """The usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 3 * connections + 256
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class FirstReads:
    """Each node is read once, for whoever needs it first. Nobody waits for a node that it doesn't need."""

    def __init__(self, read: Callable[[str], None]) -> None:
        self.failures: dict[str, str] = {}
        self._read = read
        self._begun: dict[str, Greenlet[Any, tuple[Any, Exception | None]]] = {}

    def begin(self, hosts: Iterable[str]) -> None:
        for host in hosts:
            if host not in self._begun:
                self._begun[host] = gevent.spawn(_outcome, self._noting_failure, host)

    def wait(self, hosts: Sequence[str], seconds: float | None = None) -> None:
        self.begin(hosts)
        for ended in gevent.joinall([self._begun[host] for host in hosts], timeout=seconds):
            _result(ended)

    def wait_for_all_begun(self) -> None:
        self.wait(list(self._begun))

    def _noting_failure(self, host: str) -> None:
        try:
            self._read(host)
        except NodeError as error:
            self.failures[host] = str(error)

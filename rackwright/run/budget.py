"""`maintenance.max_unavailable`: how many nodes in service a run may have down at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import gevent


class Budget:
    def __init__(self, size: int) -> None:
        self._size = size
        self._working = 0
        self._lost = 0

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Waits for a turn. A node that fails in its turn keeps it, and False means that none is left."""
        while self._working and self._working + self._lost >= self._size:
            gevent.sleep(0.2)
        if self._lost >= self._size:
            yield False
            return
        self._working += 1
        try:
            yield True
        except Exception:
            self._lost += 1
            raise
        finally:
            self._working -= 1

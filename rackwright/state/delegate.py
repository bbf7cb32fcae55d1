"""Commands from pyinfra's own operations.

They are run by Rackwright's shell and not by pyinfra's `_sudo`, which shows a password in the process list.
"""

from collections.abc import Iterator
from typing import Any


def commands_of(operation: Any, **arguments: Any) -> Iterator[str]:
    for command in operation._inner(**arguments):
        yield command if isinstance(command, str) else command.get_raw_value()

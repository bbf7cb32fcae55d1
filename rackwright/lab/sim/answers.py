"""Answers of the adapters' tools, kept until a port changes.

A run asks every port many times, and starting Python each time would take most of a lab's CPU.
/opt/hardware/run prints a kept answer without it.
"""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stdout

from .machine import ANSWERS, Machine, write

_QUERIES: dict[str, Callable[[list[str]], bool]] = {
    "mlxconfig": lambda arguments: "query" in arguments,
    "mstconfig": lambda arguments: "query" in arguments,
    "mlnx_qos": lambda arguments: len(arguments) == 2,
    "dcb": lambda arguments: "show" in arguments,
    "ethtool": lambda arguments: True,
}


def run_and_keep(tool: str, function: Callable[[list[str]], None], arguments: list[str]) -> None:
    name = " ".join([tool, *arguments])
    if tool not in _QUERIES or not _QUERIES[tool](arguments) or "/" in name or len(name) > 100 or os.geteuid():
        function(arguments)
        return
    before, said = Machine().ports_digest(), io.StringIO()
    try:
        with redirect_stdout(said):
            function(arguments)
    finally:
        print(said.getvalue(), end="")
    if Machine().ports_digest() == before:
        write(ANSWERS.with_suffix(f".{before}") / name, said.getvalue().encode())

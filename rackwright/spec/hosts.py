"""Host ranges, as in `rack[1-4]-gpu[01-32].example` and `node[1,3,7-9]`."""

import re
from itertools import product
from math import prod

MAX_HOSTS = 4096
HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")


def expand_hosts(pattern: str) -> list[str]:
    """Raises ValueError with a message for the user."""
    pieces = re.split(r"\[([^\[\]]*)\]", pattern)
    options = [_numbers(piece, pattern) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    if prod(map(len, options)) > MAX_HOSTS:
        raise ValueError(f"{pattern!r} names more than {MAX_HOSTS} hosts, the most that one spec may hold.")
    names = ["".join(parts) for parts in product(*options)]
    if not all(HOST_NAME.fullmatch(name) for name in names):
        raise ValueError(
            f"{pattern!r} is not a host name. Allowed: letters, digits, dots, hyphens and ranges, "
            "as in gpu-[01-08].example. Give several as a list."
        )
    return names


def _numbers(ranges: str, pattern: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part.strip())
        if not match:
            raise ValueError(f"[{ranges}] in {pattern!r} is not a range. Write it like [01-08] or [1,3,5-7].")
        first, last = match[1], match[2] or match[1]
        if int(first) > int(last):
            raise ValueError(f"[{ranges}] in {pattern!r} runs backwards. Put the lower number first.")
        # One past the limit is enough for the caller to refuse it.
        stop = min(int(last), int(first) + MAX_HOSTS - len(numbers)) + 1
        numbers += [str(number).zfill(len(first)) for number in range(int(first), stop)]
    return numbers

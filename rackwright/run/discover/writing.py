"""A spec as YAML, with comments."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from rackwright.report.text import printable
from rackwright.spec.problems import KeyPath


@dataclass
class Draft:
    spec: dict[str, Any]
    notes: dict[KeyPath, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For the top of the file, and for each top-level key."""
    closing: list[str] = field(default_factory=list)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _comments(notes: Iterable[str]) -> str:
    return "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(printable(note), 116))


def as_yaml(draft: Draft) -> str:
    parts = [_comments(draft.notes[()])]
    for key, value in draft.spec.items():
        # Only the innermost mappings of these are short enough for one line.
        style = None if key in ("profiles", "overrides") else False
        text = yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, default_flow_style=style, width=120)
        parts += [_comments(draft.notes[key,]), text]
    return "".join([*parts, _comments(draft.closing)])

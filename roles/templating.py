"""Files from templates/."""

import json
import re
from pathlib import Path
from shlex import quote
from typing import Any

import jinja2

from rackwright.facts.upkeep import SCRIPTS as SCRIPTS
from rackwright.state.files import File
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.units import RELOAD, Unit


def unit_word(text: object) -> str:
    """One argument of an ExecStart= line, safe from systemd's splitting and its % and $ expansion."""
    word = str(text)
    if re.fullmatch(r"[\w./:=,+@-]+", word, flags=re.ASCII):
        return word
    return '"' + re.sub(r'([\\"])', r"\\\1", word).replace("%", "%%").replace("$", "$$") + '"'


def environment_value(text: object) -> str:
    """A value in an EnvironmentFile=."""
    return '"' + re.sub(r'([\\"$`])', r"\\\1", str(text)) + '"'


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.globals["header"] = "# Managed by Rackwright. A rerun replaces edits, so change the spec instead."
_TEMPLATES.filters.update(sh=lambda value: quote(str(value)), unit_word=unit_word, environment_value=environment_value)


def text(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values)


def render(template: str, **values: Any) -> bytes:
    return text(template, **values).encode()


def lines_file(path: str, lines: list[str], reason: str, then: str | None = None) -> File:
    return File(path=path, content=render("common/lines", lines=lines), reason=reason, then=then)


def json_file(path: str, value: object, reason: str) -> File:
    return File(path=path, content=f"{json.dumps(value, sort_keys=True)}\n".encode(), reason=reason)


def unit_file(name: str, content: bytes, reason: str) -> File:
    return File(
        path=f"/etc/systemd/system/{name}",
        content=content,
        reason=reason,
        then=RELOAD,
        disturbs=Disturbs.CONTAINERS,
    )


def drop_in(unit: str, content: bytes, reason: str) -> File:
    return unit_file(f"{unit}.service.d/rackwright.conf", content, reason)


def boot_script(name: str, content: bytes, description: str, after: str | None = None) -> list[Resource]:
    """A script, and the unit that runs it whenever the kernel has forgotten what it sets."""
    script, reason = f"{SCRIPTS}/{name}", f"put back {description} at boot"
    unit = render("common/boot.service", script=script, description=description, after=after)
    return [
        File(path=script, content=content, mode=0o755, reason=reason),
        unit_file(f"rackwright-{name}.service", unit, reason),
        Unit(name=f"rackwright-{name}", reason=reason),
    ]

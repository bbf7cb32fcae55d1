"""/etc/nccl.conf, as NCCL reads it."""

from rackwright.facts.probe import Probe


def parse_settings(text: str) -> dict[str, str]:
    """A line splits at its first `=`, nothing is trimmed, and the first of a repeated name wins."""
    settings: dict[str, str] = {}
    for name, separator, value in (line.partition("=") for line in text.split("\n")):
        if separator and not name.startswith("#"):
            settings.setdefault(name, value)
    return settings


def selects(value: str, device: str) -> bool:
    """Names are prefixes unless the list starts with `=`. `^` excludes, and an empty list takes all."""
    excluding, names = value.startswith("^"), value.removeprefix("^")
    exact, names = names.startswith("="), names.removeprefix("=")
    listed = [entry.partition(":")[0] for entry in names.split(",") if entry]
    matched = any(device == name if exact else device.startswith(name) for name in listed)
    return matched != excluding if listed else True


NCCL_SETTINGS = Probe("nccl.conf", "cat /etc/nccl.conf", parse_settings)

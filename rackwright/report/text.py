"""Lines about changes, and text from nodes made safe for a terminal."""

from rackwright.state.resource import Change, Disturbs

_DISTURBS = {
    Disturbs.NOTHING: "",
    Disturbs.CONTAINERS: "",
    Disturbs.SERVICE: " [restarts the replica]",
    Disturbs.GPUS: " [resets the GPUs]",
    Disturbs.LINKS: " [interrupts the links]",
    Disturbs.REBOOT: " [needs a reboot]",
}


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


def describe(change: Change) -> str:
    detail = f"{change.found} -> {change.wanted}" if change.found is not None else "can't be read yet"
    return f"{change.role}: {change.resource.label} ({detail}){_DISTURBS[change.resource.disturbs]}"

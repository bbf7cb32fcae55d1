"""What the kernel has logged since boot."""

import re

from rackwright import catalog
from rackwright.checks.check import Checks, Finding, Verdict, worst
from rackwright.checks.parts import part
from rackwright.facts.kernel_log import KERNEL_LOG, Xid
from rackwright.facts.probe import Facts

CHECKS = Checks()
_GROUPS = {code: group for group in catalog.XIDS.values() for code in group.codes}
_RECOVERY_ACTION = 154
_UNTIL_REBOOT = "It shows until the next boot."


def weigh(facts: Facts, xid: Xid) -> Finding | None:
    if xid.switch:
        verdict = Verdict.FAIL if xid.detail.startswith("Fatal") else Verdict.WARN
        # Each error is followed by lines of raw data under the same number.
        told = not xid.detail.startswith(("Data", "Severity"))
        return (
            (verdict, f"{part(facts, xid.address, 'NVSwitch')}: SXid {xid.code}, {xid.detail[:100]}") if told else None
        )
    name, group = f"{part(facts, xid.address)}: Xid {xid.code}", _GROUPS.get(xid.code)
    if xid.code == _RECOVERY_ACTION:
        action = re.findall(r"\(([^)]*)\)", xid.detail)[-1:]
        return (
            None
            if action == ["None"]
            else (Verdict.FAIL, f"{name}, the driver asks for {''.join(action) or 'recovery'}")
        )
    if group is None:
        return Verdict.WARN, f"{name}, {xid.detail[:100]}: look it up in NVIDIA's Xid catalog"
    verdict = Verdict.WARN if "Nonfatal" in xid.detail else Verdict(group.verdict)
    meaning = f", {group.meanings[xid.code]}" if xid.code in group.meanings else ""
    return None if verdict == Verdict.PASS else (verdict, f"{name}{meaning}: {group.advice}")


@CHECKS.over(KERNEL_LOG, f"Do what the evidence says for each Xid. {_UNTIL_REBOOT}")
def xid(facts: Facts) -> Finding:
    """No GPU has logged an Xid. One that needs a reset or service fails, and an application's own is a warning."""
    xids = [xid for xid in facts[KERNEL_LOG].xids if not xid.switch]
    harmless = ", ".join(map(str, sorted({xid.code for xid in xids})))
    return worst((weigh(facts, xid) for xid in xids), f"only harmless ones: {harmless}" if harmless else "none")


@CHECKS.over(KERNEL_LOG, "Reboot. If it comes back, the baseboard is a case for the vendor.")
def sxid(facts: Facts) -> Finding:
    """No NVSwitch has logged an SXid. A fatal one fails."""
    return worst((weigh(facts, xid) for xid in facts[KERNEL_LOG].xids if xid.switch), "none")


def _logged(name: str, topic: str, verdict: Verdict, description: str, remedy: str) -> None:
    def observe(facts: Facts) -> Finding:
        lines = facts[KERNEL_LOG].messages[topic]
        if not lines:
            return Verdict.PASS, "nothing of the kind is logged"
        cards = dict.fromkeys(re.findall(r"mlx5_core ([0-9a-f:.]{12})", " ".join(lines)))
        named = "".join(f"{part(facts, address, 'adapter')}: " for address in list(cards)[:8])
        return verdict, f"{named}{lines[-1][:200]}" + (" (and earlier lines like it)" if lines[1:] else "")

    observe.__name__, observe.__doc__ = name, description
    CHECKS.over(KERNEL_LOG, f"{remedy} {_UNTIL_REBOOT}")(observe)


_logged(
    "nvlink-training",
    "nvlink-training",
    Verdict.FAIL,
    "No NVLink has failed to train.",
    "Power-cycle the server. If it comes back, call the vendor.",
)
_logged(
    "peer-memory-errors",
    "peer-memory",
    Verdict.WARN,
    "nvidia_peermem has logged no error.",
    "Move to a newer release of the driver.",
)
_logged(
    "slot-power",
    "slot-power",
    Verdict.WARN,
    "No adapter has found its slot's power too low.",
    "Many boards only understate a slot's power. If the link drops too, move the card or update the BIOS.",
)
_logged(
    "hca-errors",
    "adapter",
    Verdict.FAIL,
    "No adapter has logged a firmware or cable module error.",
    "For a module error, replace the cable. Otherwise power-cycle the server, then update or replace the adapter.",
)
_logged(
    "hca-register-errors",
    "register",
    Verdict.WARN,
    "No adapter has refused access to a register.",
    "A monitoring tool that asks an unused port does this. If it is a rail, update the adapter's firmware.",
)
_logged(
    "machine-check",
    "machine-check",
    Verdict.WARN,
    "The CPUs and the firmware have reported no hardware error.",
    "Read `journalctl -k` and `ipmitool sel elist`, which name the part.",
)
_logged(
    "cpu-overheat", "overheat", Verdict.WARN, "No CPU has been slowed for heat.", "Check the fans and the heat sink."
)
_logged(
    "cpu-lockup",
    "lockup",
    Verdict.WARN,
    "No CPU has locked up or stalled.",
    "The stack trace in `journalctl -k` names the driver at fault.",
)
_logged(
    "oom", "oom", Verdict.WARN, "No process was killed for lack of memory.", "Find what took the memory, and limit it."
)
_logged(
    "kernel-oops",
    "oops",
    Verdict.FAIL,
    "The kernel has not oopsed or panicked.",
    "Keep the trace from `journalctl -k` for the vendor, and reboot.",
)
_logged(
    "blocked-processes",
    "blocked",
    Verdict.WARN,
    "No process has been stuck in the kernel.",
    "The stack trace in `journalctl -k` shows what it waited for, often a file server or a GPU.",
)
_logged(
    "segfaults",
    "segfault",
    Verdict.WARN,
    "No process has crashed inside NCCL, libcuda or libc.",
    "Read that job's log. If it happens on one node only, soak the node.",
)
_logged(
    "disk-errors",
    "disk",
    Verdict.FAIL,
    "No disk has logged an I/O error or a timeout.",
    "Copy the data off, and replace the disk.",
)

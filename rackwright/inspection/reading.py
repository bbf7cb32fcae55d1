"""What one saved output holds, and what the checks make of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rackwright.checks import CHECKS, Result, Verdict
from rackwright.checks.acceptance import ACCEPTANCE_CHECKS
from rackwright.checks.check import Finding, result
from rackwright.facts.probe import Facts, Probe

INSPECTION_CHECKS: dict[str, tuple[str, str]] = {
    "output-complete": ("The output is not cut short.", "What is missing was not checked. Save all of the output."),
    "cabling-ports": (
        "No two cables have each other's port on one switch, going by the ports that each has on its other switches.",
        "It costs no bandwidth. Swap them back when it suits, or mend the labels.",
    ),
    "driver-start": (
        "The kernel's log shows no GPU that the driver failed to start.",
        "For RmInitAdapter, power-cycle the server, and call the vendor if it comes back. For an API mismatch, reboot.",
    ),
    "nccl-warnings": (
        "NCCL logged no warning. One that ends a job, such as a completion error, fails.",
        "The first warning is usually the cause. Completion error 12 is a timeout: suspect routes, GIDs and QoS.",
    ),
}
_REMEDIES = {
    **{check.name: check.remedy for check in CHECKS},
    **{name: remedy for name, (_, remedy) in (ACCEPTANCE_CHECKS | INSPECTION_CHECKS).items()},
    # In a deploy, these two are Rackwright's own to mend.
    "subnet-manager": "Start opensm on a node, or turn on the switch's subnet manager.",
    "fabric-state": "Start nvidia-fabricmanager at the driver's exact version, and read /var/log/fabricmanager.log.",
    "port-rate": "Check the cable and the switch port.",
    "gpu-count": "Read `dmesg | grep NVRM` on the node.",
}
_UNSEEN = "This output doesn't show it. Save all of the output, or run `rackwright verify` on the cluster."
# One line settles each of these. Any other pass speaks for the missing part too.
_SETTLED_EARLY = ("nccl-transport", "nccl-local")


@dataclass
class Reading:
    data: dict[str, Any]
    cut_short: str | None = None
    """How that shows."""
    findings: dict[str, Finding] = field(default_factory=dict)
    known: dict[Probe[Any], Any] = field(default_factory=dict)
    """Every check that needs no more than one of these facts is run."""

    def results(self, host: str) -> Iterator[Result]:
        for found in self._results(host):
            if self.cut_short and found.verdict == Verdict.PASS and found.check not in _SETTLED_EARLY:
                evidence = f"only for the part that is there: {found.evidence}"
                yield replace(found, verdict=Verdict.UNVERIFIED, evidence=evidence, remedy=_UNSEEN)
            elif found.verdict == Verdict.UNVERIFIED and found.check != "output-complete":
                yield replace(found, remedy=_UNSEEN)
            else:
                yield found

    def _results(self, host: str) -> Iterator[Result]:
        whole = (
            (Verdict.UNVERIFIED, f"it is cut short: {self.cut_short}")
            if self.cut_short
            else (Verdict.PASS, "no part is seen to be missing")
        )
        for name, finding in {"output-complete": whole, **self.findings}.items():
            yield result(host, name, finding, _REMEDIES[name])
        facts = Facts({}, self.known)
        for check in CHECKS:
            if check.alone and check.alone[0] in self.known and check.name not in self.findings:
                yield check.conclude(host, lambda observe=check.alone[1]: observe(facts))  # type: ignore[misc]

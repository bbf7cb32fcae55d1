"""What a check is, and how its verdict comes about."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from rackwright.facts.probe import Probe, ToolFailed, Unobserved
from rackwright.hardware.rails import Rail
from rackwright.plan.cluster import Cluster
from rackwright.plan.nodes import NodePlan
from rackwright.roles.context import Context

APPLY = "Run `rackwright apply`."


class Verdict(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    UNVERIFIED = "unverified"
    NOT_APPLICABLE = "not-applicable"


@dataclass(frozen=True)
class Result:
    host: str
    check: str
    verdict: Verdict
    evidence: str
    remedy: str


Finding = tuple[Verdict, str]
Scope = Callable[[Cluster, NodePlan], object]


@dataclass(frozen=True)
class Check:
    name: str
    role: str
    observe: Callable[[Context], Finding]
    remedy: str
    applies: Scope
    probe: Callable[[Context], Probe[Any]] | None
    """Asks the node something that depends on the spec, after the bulk read."""
    settles: bool
    """It may need a moment to come true after a change."""

    def run(self, context: Context) -> Result:
        try:
            if self.applies(context.cluster, context.node):
                verdict, evidence = self.observe(context)
            else:
                verdict, evidence = Verdict.NOT_APPLICABLE, "the spec doesn't ask for this on this node"
        except ToolFailed as reason:
            verdict, evidence = Verdict.FAIL, str(reason)
        except Unobserved as reason:
            verdict, evidence = Verdict.UNVERIFIED, str(reason)
        fine = verdict in (Verdict.PASS, Verdict.NOT_APPLICABLE)
        return Result(context.node.name, self.name, verdict, evidence, "" if fine else self.remedy)


class Checks(list[Check]):
    def add(
        self,
        role: str,
        remedy: str = APPLY,
        applies: Scope = lambda cluster, node: True,
        probe: Callable[[Context], Probe[Any]] | None = None,
        settles: bool = False,
    ) -> Callable[[Callable[[Context], Finding]], Callable[[Context], Finding]]:
        """The function's name, with hyphens, is the check's stable name."""

        def register(observe: Callable[[Context], Finding]) -> Callable[[Context], Finding]:
            self.append(Check(observe.__name__.replace("_", "-"), role, observe, remedy, applies, probe, settles))
            return observe

        return register


def judge(faults: Iterable[str | None], otherwise: str) -> Finding:
    found = [fault for fault in faults if fault]
    return (Verdict.FAIL, "; ".join(found)) if found else (Verdict.PASS, otherwise)


def expect(holds: object, evidence: str) -> Finding:
    return Verdict.PASS if holds else Verdict.FAIL, evidence


def each_rail(context: Context, fault: Callable[[Rail], str | None], otherwise: str) -> Finding:
    """Rails with the same fault are named together."""
    if not context.rails:
        return Verdict.FAIL, "no rail adapter was found"
    faulty: dict[str, list[str]] = {}
    for rail in context.rails:
        if found := fault(rail):
            faulty.setdefault(found, []).append(f"rail {rail.index} ({rail.nic.rdma_device or rail.nic.address})")
    return judge(
        (f"{', '.join(rails)}: {found}" for found, rails in faulty.items()), f"{len(context.rails)} rails: {otherwise}"
    )


def with_rdma(cluster: Cluster, node: NodePlan) -> bool:
    return node.has_rdma


def with_vendor_ofed(cluster: Cluster, node: NodePlan) -> bool:
    return node.has_vendor_ofed


def on_fabric(kind: str) -> Scope:
    return lambda cluster, node: node.fabric.kind == kind

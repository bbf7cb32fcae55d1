"""A burn-in is judged by what the counters did meanwhile."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rackwright.checks.check import Finding, Verdict, by_count, worst
from rackwright.checks.gpu_health import HARDWARE_THROTTLES
from rackwright.checks.kernel import weigh
from rackwright.checks.parts import named_cards, part, rail_part
from rackwright.facts.gpu import GPUS, NVLINK_ERRORS
from rackwright.facts.gpu_report import REPORT, GpuReport, GpuState
from rackwright.facts.kernel_log import KERNEL_LOG
from rackwright.facts.links import COUNTERS, LINK_ERRORS
from rackwright.facts.load_tests import Diagnosis
from rackwright.facts.pcie import PCIE
from rackwright.facts.probe import Facts, Probe, Unobserved
from rackwright.roles.context import Context, rdma_name

WATCHED: tuple[Probe[Any], ...] = (KERNEL_LOG, REPORT, PCIE, COUNTERS, NVLINK_ERRORS)
_NO_LIMIT = 2**64


def diagnosis(context: Context, found: Sequence[Diagnosis]) -> Finding:
    addresses = {gpu.index: gpu.address for gpu in context.facts.maybe(GPUS) or ()}
    verdicts = {"fail": Verdict.FAIL, "warn": Verdict.WARN}
    explained = {one.test for one in found if one.status in verdicts and one.gpu is not None}

    def said(one: Diagnosis) -> str:
        where = "" if one.gpu is None else f" on {part(context.facts, addresses.get(one.gpu, str(one.gpu)))}"
        return f"{one.test}{where}: {' '.join(one.messages)[:400] or one.status}"

    faults = [one for one in found if one.status in verdicts and (one.gpu is not None or one.test not in explained)]
    passed = dict.fromkeys(one.test for one in found if one.status == "pass")
    if not faults and not passed:
        return Verdict.UNVERIFIED, "it skipped every test"
    return worst(((verdicts[one.status], said(one)) for one in faults), f"passed: {', '.join(passed)}")


def xids(before: Context, after: Facts) -> Finding:
    new = Counter(after[KERNEL_LOG].xids) - Counter(before.facts[KERNEL_LOG].xids)
    # No application but the test ran, so even an application's Xid counts against the GPU.
    found = (weigh(before.facts, xid) for xid in new)
    return worst(((Verdict.FAIL, finding[1]) for finding in found if finding), "none")


def _each_gpu(
    before: Facts, after: Facts, fields: Sequence[str], weigh: Callable[[GpuState, GpuState], Iterable[Finding | None]]
) -> Finding:
    now = {gpu.address: gpu for gpu in after[REPORT].gpus}
    found: list[Finding] = []
    gpus = [gpu for gpu in before[REPORT].gpus if any(field in gpu.values for field in fields)]
    for then in gpus:
        name, later = part(before, then.address), now.get(then.address)
        if later is None or any(gpu.unreadable(field) for gpu in (then, later) for field in fields):
            found.append((Verdict.UNVERIFIED, f"{name} can't be read"))
        else:
            found += [(verdict, f"{name}: {said}") for verdict, said in filter(None, weigh(then, later))]
    return worst(found, f"{len(gpus)} GPUs: none") if gpus else (Verdict.NOT_APPLICABLE, "these GPUs don't report it")


def _rise(then: GpuState, now: GpuState, field: str) -> int:
    return int((now.number(field) or 0) - (then.number(field) or 0))


def memory(before: Context, after: Facts) -> Finding:
    def weigh(then: GpuState, now: GpuState) -> Iterator[Finding | None]:
        for field, title, warn_at, fail_at in (
            ("ecc_uncorrected", "uncorrectable errors", 1, 1),
            ("remapped_uncorrectable", "rows remapped", 1, 1),
            ("ecc_corrected", "corrected errors", 100, 10_000),
        ):
            yield by_count(rise := _rise(then, now, field), warn_at, fail_at, f"{rise} {title}")

    return _each_gpu(before.facts, after, ["ecc_uncorrected"], weigh)


def throttling(before: Context, after: Facts, samples: Sequence[GpuReport]) -> Finding:
    """Drivers before 575 keep no counters for it, so the GPUs are also asked while they work."""
    reasons = HARDWARE_THROTTLES | {"software_thermal": "the driver's thermal slowdown"}

    def weigh(then: GpuState, now: GpuState) -> Iterator[Finding | None]:
        seen = [gpu for report in samples for gpu in report.gpus if gpu.address == then.address]
        for field, title in reasons.items():
            if (microseconds := _rise(then, now, f"{field}_time")) > 0:
                yield Verdict.FAIL, f"{title} for {microseconds / 1e6:.1f} s"
            elif active := sum(gpu.values.get(field) == "Active" for gpu in seen):
                yield Verdict.FAIL, f"{title} in {active} of {len(seen)} samples"
        if not seen and "hardware_thermal_time" not in now.values:
            yield Verdict.UNVERIFIED, "it keeps no count, and didn't answer under load"

    return _each_gpu(before.facts, after, ["hardware_slowdown"], weigh)


def _link_counts(context: Context, facts: Facts) -> dict[str, tuple[int, int, int]]:
    """For each counter: its value, and the rises that warn and that fail."""
    counts = {}
    if context.node.gpu.nvlinks:
        addresses = {gpu.index: gpu.address for gpu in context.facts[GPUS]}
        for index, own in facts[NVLINK_ERRORS].items():
            gpu = part(context.facts, addresses.get(index, str(index)))
            for (link, name), count in own.items():
                counts[f"{gpu} NVLink {link}: {name}"] = (count, *((1, 1) if "recovery" in name.lower() else (1, 100)))
    for rail in context.rails:
        if not (port := facts[COUNTERS].get(rdma_name(rail))):
            raise Unobserved(f"rail {rail.index} reports no counters")
        for name in (*LINK_ERRORS, "link_downed"):
            counts[f"{rail_part(context, rail)}: {name}"] = (port.get(name, 0), 1, 1 if name == "link_downed" else 100)
    for address, card in named_cards(context).items():
        for kind, count in facts[PCIE].errors.get(address, {}).items():
            counts[f"{card}: PCIe errors ({kind})"] = (count, *((100, _NO_LIMIT) if kind == "COR" else (1, 1)))
    return counts


def links(before: Context, after: Facts) -> Finding:
    then, now = _link_counts(before, before.facts), _link_counts(before, after)
    rises = {name: (count - then[name][0], *limits) for name, (count, *limits) in now.items() if name in then}
    if not rises:
        return Verdict.NOT_APPLICABLE, "no link keeps counters"
    found = [by_count(rise, warn, fail, f"{name} rose by {rise}") for name, (rise, warn, fail) in rises.items()]
    found += [(Verdict.UNVERIFIED, f"{name} can't be read any more") for name in then if name not in now][:1]
    return worst(found, f"{len(rises)} counters: no rise to speak of")

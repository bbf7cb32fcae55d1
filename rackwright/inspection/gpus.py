"""Saved output of nvidia-smi, and kernel logs."""

import re
from collections import Counter
from dataclasses import asdict

from rackwright.checks.check import Finding, Verdict, judge, worst
from rackwright.checks.gpu_health import each_gpu, span
from rackwright.checks.parts import part
from rackwright.facts.gpu import TOPOLOGY, Topology, parse_topology
from rackwright.facts.gpu_report import REPORT, GpuState, parse_report
from rackwright.facts.kernel_log import KERNEL_LOG, parse_kernel_log
from rackwright.facts.probe import Facts, Unobserved
from rackwright.inspection.reading import Reading

ERROR = (
    r"NVIDIA-SMI has failed|Failed to initialize NVML|determine the device handle|No devices were found"
    r"|^[ \t]*\|.*ERR!"
)
# On a live node, nvidia-smi and the PCIe counters show these, and they show whether it still holds.
_ONLY_IN_A_LOG = {
    "driver-start": {
        r"NVRM: .{0,80}RmInitAdapter failed.*": Verdict.FAIL,
        r"NVRM: (?:API mismatch|The NVIDIA probe routine (?:failed|was not called)).*": Verdict.WARN,
    },
    "pcie-errors": {
        r"PCIe Bus Error: severity=Uncorrect\w+ \(Fatal\).*": Verdict.FAIL,
        r"PCIe Bus Error: severity=(?:Uncorrect\w+ \(Non|Correct).*": Verdict.WARN,
    },
}


def read_topology(text: str) -> Reading:
    topology = parse_topology(text)
    rows = topology.distances
    nearest = {gpu: topology.nearest_nics(gpu) for gpu in rows}
    classes = {gpu: rows[gpu][nics[0]] if nics else None for gpu, nics in nearest.items()}
    data = {
        "gpu_count": len(topology.gpus),
        "nics": topology.nics,
        "gpu0_gpu1_link": rows.get("GPU0", {}).get("GPU1"),
        "gpus": {
            gpu: {"nearest_nics": nearest[gpu], "link_class": classes[gpu], "numa_node": topology.numa_nodes[gpu]}
            for gpu in rows
        },
    }
    cut = _missing_from_matrix(topology, text)
    if not rows:
        return Reading(data, cut or "it has no row")
    return Reading(data, cut, {"gpu-nic-distance": _distance(topology, classes)}, {TOPOLOGY: topology})


def _missing_from_matrix(topology: Topology, text: str) -> str | None:
    """People leave the legends out on purpose, so only half of one counts."""
    if len(topology.distances) < len(topology.gpus):
        return f"{len(topology.distances)} of {len(topology.gpus)} GPUs have their row"
    labels = set(re.findall(r"^[ \t]*(\S+)[ \t]+(?:X|PIX|PXB|PHB|NODE|SYS|SOC)\b", text, flags=re.M))
    if (listed := len(labels - set(topology.gpus))) < len(topology.nics):
        return f"{listed} of {len(topology.nics)} adapters have their row"
    unnamed = [nic for nic in topology.nics if re.fullmatch(r"NIC\d+", nic)]
    return f"the legend doesn't name {unnamed[0]}" if unnamed and "NIC Legend" in text else None


def _distance(topology: Topology, classes: dict[str, str | None]) -> Finding:
    if not any(classes.values()):
        return Verdict.NOT_APPLICABLE, "it lists no RDMA adapter"
    beside = [gpu for gpu, path in classes.items() if path in ("PIX", "PXB")]
    # With fewer adapters than GPUs, some GPUs reach theirs over NVLink, and that is by design.
    lacking = ("SYS", "NODE", "PHB") if beside and len(topology.nics) >= len(classes) else ("SYS",)
    places = {"SYS": "on another NUMA node", "NODE": "through the CPU", "PHB": "through the CPU"}
    faults = (
        f"the nearest adapter of {', '.join(gpus)} is {places[path]} ({path})"
        for path in lacking
        if (gpus := [gpu for gpu, found in classes.items() if found == path])
    )
    return judge(faults, f"{len(beside)} of {len(classes)} GPUs share a PCIe switch with an adapter", Verdict.WARN)


def read_report(text: str) -> Reading:
    report = parse_report(text)
    before, _, last = text.rpartition("\n")
    # Half a value is another value, and half a label may be all that there is of a GPU.
    if last and before and "</" not in last and (report.cut_short or not report.gpus or not report.gpus[-1].values):
        report = parse_report(before)
    data = {
        "driver_version": report.driver_version,
        "cuda_version": report.cuda_version,
        "gpu_count": len(report.gpus),
        "attached_gpus": report.attached,
        "gpus": [{"address": gpu.address, **gpu.values} for gpu in report.gpus],
    }
    facts, listed = Facts({}, {REPORT: report}), len(report.gpus) + len(report.unreachable)
    fewer = listed < (report.attached or 0) and f"it has {listed} of {report.attached} GPUs"
    cut = fewer or ("the last GPU's part has no end" if report.cut_short else None)
    # One GPU of several is also what -i gives, and so is any number in XML that has its end.
    chosen = not report.cut_short and (listed == 1 or "</nvidia_smi_log>" in text)
    reading = Reading(data, None if chosen else cut, known={REPORT: report})
    if fewer and not reading.cut_short:
        reading.findings["output-complete"] = Verdict.WARN, f"{fewer}, so it is cut short or was made with -i"
    for name, fields, fault, fine in (
        ("gpu-pcie-link", ["pcie_width"], _link, f"Gen{span(facts, 'pcie_generation')} x{span(facts, 'pcie_width')}"),
        ("fabric-state", ["fabric_state"], _fabric, "Completed"),
    ):
        try:
            reading.findings[name] = each_gpu(facts, fields, fault, fine)
        except Unobserved as reason:
            reading.findings[name] = Verdict.UNVERIFIED, str(reason)
    versions = {
        gpu.address: (gpu.values.get("name"), gpu.values["vbios"])
        for gpu in report.gpus
        if "vbios" in gpu.values and not gpu.unreadable("vbios")
    }
    # Cards from several makers differ as a matter of course.
    if len(versions) > 1 and not any(map(_is_desktop, report.gpus)):
        (model, usual), _ = Counter(versions.values()).most_common(1)[0]
        odd = (
            f"{part(facts, a)} has {v}, and most have {usual}"
            for a, (m, v) in versions.items()
            if m == model and v != usual
        )
        reading.findings["vbios-version"] = judge(odd, usual, Verdict.WARN)
    return reading


def _is_desktop(gpu: GpuState) -> bool:
    return gpu.values.get("brand", "").startswith(("GeForce", "NVIDIA RTX", "Quadro", "Titan"))


def _link(gpu: GpuState) -> Finding | None:
    width, widest, speed, fastest = (
        gpu.number(f"pcie_{n}") or 0 for n in ("width", "width_max", "generation", "generation_max")
    )
    fastest = min(fastest, gpu.number("pcie_generation_host") or fastest)
    name, desktop = gpu.values.get("name", ""), _is_desktop(gpu)
    # Clouds give some cards x8, small cards are made for it, and a GPU with its own link to the CPU has x1.
    x8_will_do = gpu.values.get("virtualisation", "None") != "None" or re.search(r"\b(T4|L4|A2)\b", name)
    by_design = (x8_will_do and width >= 8) or re.search(r"G[BH]\d+", name)
    narrow = 0 < width < widest and not by_design and not (gpu.asleep and desktop)
    if narrow or (gpu.busy and 0 < speed < fastest):
        said = f"Gen{speed:g} x{width:g}, where Gen{fastest:g} x{widest:g} is possible"
        if gpu.asleep:
            return Verdict.WARN, f"{said}. It is idle, so look again under load"
        return Verdict.WARN if desktop else Verdict.FAIL, said
    return None


def _fabric(gpu: GpuState) -> Finding | None:
    state, status = gpu.values["fabric_state"], gpu.values.get("fabric_status", "N/A")
    if state == "Completed" and "fabric_status" not in gpu.values:
        return Verdict.UNVERIFIED, "Completed, with no status"
    return None if state == "Completed" and "success" in status.lower() else (Verdict.FAIL, f"{state}, {status}")


def read_kernel_log(text: str) -> Reading:
    log = parse_kernel_log(text)
    data = {
        "xid_codes": sorted({xid.code for xid in log.xids if not xid.switch}),
        "sxid_codes": sorted({xid.code for xid in log.xids if xid.switch}),
        "xids": [asdict(xid) for xid in dict.fromkeys(log.xids)],
        "lost_gpus": log.lost_gpus,
        "messages": {topic: lines[-20:] for topic, lines in log.messages.items() if lines},
    }
    facts = Facts({}, {KERNEL_LOG: log})
    lost = [f"{part(facts, address)} has fallen off the bus" for address in log.lost_gpus] or log.messages[
        "fallen-off"
    ][:1]
    findings = {"gpu-lost": judge(lost, "none is logged as lost")}
    for name, patterns in _ONLY_IN_A_LOG.items():
        logged = ((verdict, said[0][:200]) for mark, verdict in patterns.items() if (said := re.search(mark, text)))
        findings[name] = worst(logged, "nothing of the kind is logged")
    unread = sum(bool(re.search(r"(NVRM: |\bS)Xid( \(|$)", line)) for line in text.splitlines()) - len(log.xids)
    cut = f"{unread} of its Xid lines can't be read" if unread > 0 else None
    return Reading(data, cut, findings, {KERNEL_LOG: log})


def read_error(text: str) -> Reading:
    causes = {
        "couldn't communicate": "the driver's module is not loaded",
        "version mismatch": "the libraries were upgraded under the loaded module, and a reboot mends that",
        "NVML: Unknown Error": "in a container, this follows a reload of systemd on the host",
        "device handle": "that GPU has fallen off the bus",
        "ERR!": "a GPU needs a reset",
    }
    said = next(line for line in text.splitlines() if re.search(ERROR, line))
    said, cause = " ".join(said.split())[:300], next((cause for mark, cause in causes.items() if mark in said), None)
    return Reading({"error": said}, findings={"smi-health": (Verdict.FAIL, f"{said} ({cause})" if cause else said)})

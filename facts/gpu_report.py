"""`nvidia-smi -q`, as text or XML. Both are read as a run of labels, so neither needs to be whole or indented."""

import html
import re
from dataclasses import dataclass
from itertools import pairwise

from rackwright.facts.probe import Probe
from rackwright.facts.text import first_number, pci_address

_Entry = tuple[str, str | None]
_ADDRESS = r"(?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_ERROR = re.compile(r"GPU is lost|Unknown Error|ERR!|GPU requires reset", re.I)
_SECTION_LENGTH = 14
_REASONS = "clocks(event|throttle)reasons"
_REASON = "(clocks(event|throttle)reason)?"
_POWER = "(gpu)?powerreadings"

# A field is its sections, then its label. Each is a pattern over the letters of the text's label or the XML's tag.
_FIELDS = {
    "name": ["productname"],
    "brand": ["productbrand"],
    "serial": ["serial(number)?"],
    "uuid": ["(gpu)?uuid"],
    "module": ["(gpu)?moduleid"],
    "vbios": ["vbiosversion"],
    "persistence": ["persistencemode"],
    "mig": ["migmode", "current(mig)?"],
    "virtualisation": ["virtualizationmode"],
    "recovery_action": ["gpurecoveryaction"],
    "reset_required": ["resetrequired"],
    "pcie_generation": ["pciegen(eration)?", "current(linkgen)?"],
    "pcie_generation_max": ["pciegen(eration)?", "max(linkgen)?"],
    "pcie_generation_host": ["pciegen(eration)?", "hostmax|maxhostlinkgen"],
    "pcie_width": ["linkwidths?", "current(linkwidth)?"],
    "pcie_width_max": ["linkwidths?", "max(linkwidth)?"],
    "pcie_replays": ["replayssincereset|replaycounter"],
    "pcie_rollovers": ["replaynumberrollovers|replayrollovercounter"],
    "fan": ["fanspeed"],
    "performance_state": ["performancestate"],
    "idle": [_REASONS, f"{_REASON}(gpu)?idle"],
    "power_cap": [_REASONS, f"{_REASON}swpowercap"],
    "hardware_slowdown": [_REASONS, f"{_REASON}hwslowdown"],
    "hardware_thermal": [_REASONS, f"{_REASON}hwthermalslowdown"],
    "power_brake": [_REASONS, f"{_REASON}hwpowerbrakeslowdown"],
    "software_thermal": [_REASONS, f"{_REASON}swthermalslowdown"],
    "hardware_thermal_time": ["clockseventreasonscounters", ".*hwtherm(al)?slowdown"],
    "software_thermal_time": ["clockseventreasonscounters", ".*swtherm(al)?slowdown"],
    "power_brake_time": ["clockseventreasonscounters", ".*hwpowerbrak(e|ing)"],
    "memory_total": ["fbmemoryusage", "total"],
    "memory_used": ["fbmemoryusage", "used"],
    "compute_mode": ["computemode"],
    "utilisation": ["utilization", "gpu(util)?"],
    "ecc_mode": ["eccmode", "current(ecc)?"],
    "sram_threshold_exceeded": ["sramthresholdexceeded"],
    "channel_repair_pending": ["channelrepairpending"],
    "tpc_repair_pending": ["tpcrepairpending"],
    "unrepairable_memory": ["unrepairablememory"],
    "retirement_pending": ["retiredpages", "pending(pageblacklist|blacklist|retirement)?"],
    "retired_single_bit": ["retiredpages", "singlebitecc|retiredcount"],
    "retired_double_bit": ["retiredpages", "doublebitecc"],
    "remapped_uncorrectable": ["remappedrows", "uncorrectableerror|remappedrowunc"],
    "remap_pending": ["remappedrows", "(remappedrow)?pending"],
    "remap_failed": ["remappedrows", "remappingfailureoccurred|remappedrowfailure"],
    "banks_without_spares": ["remappedrows", "(rowremapperhistogram)?none"],
    "temperature": ["gpu(current)?temp"],
    "temperature_margin": ["gputlimittemp|gputemptlimit"],
    "temperature_limit": ["gpumaxoperatingtemp|gputempmaxgputhreshold"],
    "memory_temperature": ["memory(current)?temp"],
    "memory_temperature_limit": ["memorymaxoperatingtemp|gputempmaxmemthreshold"],
    "power_draw": [_POWER, "(average)?powerdraw"],
    "power_limit": [_POWER, "(current)?powerlimit"],
    "power_limit_default": [_POWER, "defaultpowerlimit"],
    "sm_clock": ["clocks", "sm(clock)?"],
    "sm_clock_max": ["maxclocks", "sm(clock)?"],
    "application_clock": ["applicationsclocks", "graphics(clock)?"],
    "application_clock_default": ["defaultapplicationsclocks", "graphics(clock)?"],
    "fabric_state": ["fabric", "state"],
    "fabric_status": ["fabric", "status"],
    "fabric_health": ["fabric", "summary"],
    "fabric_bandwidth": ["fabric", "bandwidth"],
}
_PATTERNS = {name: [re.compile(label) for label in labels] for name, labels in _FIELDS.items()}


@dataclass(frozen=True)
class GpuState:
    address: str
    values: dict[str, str]
    """As printed. A field that the GPU doesn't offer is absent."""
    errors: dict[str, str]
    """The labels that have an error in place of a value."""

    @property
    def lost(self) -> bool:
        return any("lost" in said.lower() for said in self.errors.values())

    def number(self, field: str) -> float | None:
        return first_number(self.values.get(field))

    def unreadable(self, field: str) -> bool:
        return self.lost or bool(_ERROR.search(self.values.get(field, "")))

    @property
    def busy(self) -> bool:
        return (self.number("utilisation") or 0) >= 10 and self.values.get("idle") != "Active"

    @property
    def asleep(self) -> bool:
        """In a power-saving state, where some cards narrow their PCIe link too."""
        return not self.busy and (first_number(self.values.get("performance_state", "P0")[1:]) or 0) >= 5


@dataclass(frozen=True)
class GpuReport:
    driver_version: str | None
    cuda_version: str | None
    attached: int | None
    gpus: list[GpuState]
    unreachable: list[str]
    """The addresses of GPUs for which the driver has no handle."""
    cut_short: bool


def parse_report(text: str) -> GpuReport:
    xml = "<gpu id=" in text or "<nvidia_smi_log>" in text
    start = rf'<gpu id="({_ADDRESS})">' if xml else rf"^[ \t]*GPU[ \t]+({_ADDRESS})[ \t]*$"
    head, *parts = re.split(start, text, flags=re.M)
    entries = _xml_entries if xml else _text_entries
    bodies = {pci_address(address): entries(body) for address, body in zip(parts[::2], parts[1::2], strict=True)}
    unreachable = re.findall(rf"Unable to determine the device handle for (?:GPU|gpu)(?:\d+: | ?)({_ADDRESS})", text)
    about = entries(head)
    attached = first_number(_find(about, [re.compile("attachedgpus")]))
    if not bodies and not unreachable and attached is None:
        raise ValueError(text.strip()[:80] or "no output")
    last = {label for label, _ in list(bodies.values())[-1]} if bodies else set()
    first = {label for label, _ in next(iter(bodies.values()), [])}
    # A whole report ends each GPU with its processes. One made with -d has only the sections asked for.
    text_is_cut = not last or (
        not last & {"processes", "computeprocesses"} if "productname" in first else bool(first - last)
    )
    return GpuReport(
        driver_version=_version(about, "(driver|kmd)version"),
        cuda_version=_version(about, "cuda(umd)?version"),
        attached=None if attached is None else int(attached),
        gpus=[_gpu(address, body) for address, body in bodies.items()],
        unreachable=[pci_address(address) for address in unreachable],
        cut_short="</nvidia_smi_log>" not in text if xml else text_is_cut and not unreachable,
    )


def _letters(label: str) -> str:
    return re.sub(r"[^a-z0-9]", "", label.lower())


def _text_entries(text: str) -> list[_Entry]:
    split = (re.split(r":(?:\s+|$)", line.strip(), maxsplit=1) for line in text.splitlines() if line.strip())
    return [(_letters(label), value[0] if value else None) for label, *value in split]


def _xml_entries(text: str) -> list[_Entry]:
    tags = re.findall(r"<(\w+)>(?:([^<]*)</\1>)?", text)
    return [(_letters(tag), html.unescape(value.strip()) or None) for tag, value in tags]


def _find(entries: list[_Entry], labels: list[re.Pattern[str]]) -> str | None:
    for index, (label, value) in enumerate(entries):
        if labels[0].fullmatch(label):
            # A section with a value has no fields, and its value stands for them all.
            if value is not None:
                return value
            if labels[1:]:
                return _find(entries[index + 1 : index + 1 + _SECTION_LENGTH], labels[1:])
    return None


def _version(entries: list[_Entry], label: str) -> str | None:
    numbers = (re.match(r"[\d.]+", value or "") for name, value in entries if re.fullmatch(label, name))
    return next((number[0] for number in numbers if number), None)


def _gpu(address: str, entries: list[_Entry]) -> GpuState:
    values = {name: _find(entries, labels) for name, labels in _PATTERNS.items()}
    values["retired_double_bit"] = next(
        (value for (label, _), (_, value) in pairwise(entries) if label == "doublebitretirement"),
        values["retired_double_bit"],
    )
    values |= _ecc_counts(entries, "volatile", "") | _ecc_counts(entries, "aggregate", "_lifetime")
    offered = {
        n: v
        for n, v in values.items()
        if v and not re.search(r"N/A|deprecated|not supported|permissions", v, flags=re.I)
    }
    if "processes" in dict(entries):
        offered["processes"] = str(sum(label in ("processid", "pid") for label, _ in entries))
    return GpuState(address, offered, {label: value for label, value in entries if value and _ERROR.search(value)})


def _ecc_counts(entries: list[_Entry], section: str, suffix: str) -> dict[str, str | None]:
    """Sums over SRAM and DRAM. Before Turing the sections are single bit and double bit, each with a total."""
    labels = [label for label, _ in entries]
    counts: dict[str, list[str]] = {"corrected": [], "uncorrected": []}
    kind = None
    for label, value in entries[labels.index(section) + 1 :] if section in labels else []:
        if label.startswith(("aggregate", "retiredpages", "remappedrows", "temperature")):
            break
        kind = {"singlebit": "corrected", "doublebit": "uncorrected"}.get(label, kind)
        if value and label == "total" and kind:
            counts[kind].append(value)
        elif value and re.match("[sd]ram(un)?correctable", label):
            counts["uncorrected" if "uncorrectable" in label else "corrected"].append(value)
    totals: dict[str, str | None] = {}
    for name, found in counts.items():
        numbers = [int(value) for value in found if re.fullmatch(r"[0-9]{1,20}", value)]
        error = next((value for value in found if _ERROR.search(value)), None)
        totals[f"ecc_{name}{suffix}"] = error or (str(sum(numbers)) if numbers else None)
    return totals


# One sick GPU makes the exit status non-zero while the others are still reported.
REPORT = Probe(
    "nvidia-smi-report",
    """said=$(nvidia-smi -q -x 2>&1); status=$?
printf '%s\\n' "$said" | grep -v -e 'supported_.*clock' -e '<value>'
case $said in *'<gpu id='* | *'device handle'*) exit 0 ;; esac; exit $status""",
    parse_report,
    seconds=30,
)

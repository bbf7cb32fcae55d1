"""`rackwright inspect`: the checks, on saved output, with no cluster and no spec."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rackwright.checks import Result
from rackwright.errors import BadInput
from rackwright.inspection import fabric, gpus, nccl
from rackwright.inspection.paste import by_host, tidy
from rackwright.inspection.reading import Reading


@dataclass(frozen=True)
class Inspection:
    kind: str
    data: dict[str, Any]
    results: list[Result]


_TABLE = r"nThread \d+ nGpus|algbw\s+busbw|Avg bus bandwidth|Test NCCL failure|Rank +\d+ +(Group|Pid) "
_KERNEL = r"NVRM: |Xid \(| kernel: |^ *\[ *\d+\.\d{6}\] |^kern +:|^\[\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\] |^mlx5_core "
# The first that matches. A table of nccl-tests has NCCL's log in it, and a kernel log may quote any tool's error.
_KINDS: dict[str, tuple[str, Callable[[str], Reading]]] = {
    "nvidia-smi-q-xml": (r"<nvidia_smi_log>|<gpu id=", gpus.read_report),
    "nvidia-smi-q": (r"NVSMI LOG|^ *Attached GPUs *:|^ *GPU +[0-9A-Fa-f]{4,8}:[0-9A-Fa-f:.]{7} *$", gpus.read_report),
    "nvidia-smi-topo": (r"^[ \t]*GPU\d+[ \t]+(GPU\d|NIC\d|CPU\s|mlx)", gpus.read_topology),
    "ibnetdiscover": (r'^ *(Switch|Ca|Hca)\s+\d+\s+"[SH]-|^ *(CA|SW) +\d+ +\d+ 0x[0-9a-f]{16}', fabric.read_fabric),
    "ibstat": (r"^[ \t]*CA:? '[^'\n]+'", fabric.read_ports),
    "nccl-tests": (_TABLE, nccl.read_test),
    "nccl-debug": (r"NCCL (INFO|WARN) ", nccl.read_log),
    "dmesg-xid": (_KERNEL, gpus.read_kernel_log),
    "nvidia-smi-errors": (gpus.ERROR, gpus.read_error),
}
_OF_ONE_NODE = ("nvidia-smi", "ibstat", "dmesg")
_KNOWN = (
    "the output of `nvidia-smi topo -m`, `nvidia-smi -q` (with or without -x), `ibstat`, `ibnetdiscover` or "
    "nccl-tests, an NCCL log at NCCL_DEBUG=INFO, or a kernel log"
)


def inspect(content: bytes, name: str) -> Inspection:
    """`name` stands for the host in the results, unless the lines name theirs, as pdsh's do."""
    hosts = by_host(tidy(content, name))
    whole = "\n".join(hosts.values())
    kind = next((kind for kind, (pattern, _) in _KINDS.items() if re.search(pattern, whole, flags=re.M)), None)
    if kind is None:
        raise BadInput(
            f"{name} {'is not output that inspect knows' if whole.strip() else 'is empty'}. Give it {_KNOWN}."
        )
    pattern, read = _KINDS[kind]
    apart = {host or name: text for host, text in hosts.items() if re.search(pattern, text, flags=re.M)}
    texts = apart if kind.startswith(_OF_ONE_NODE) and apart else {name: whole}
    readings = {host: _read(read, text) for host, text in texts.items()}
    first = next(iter(readings.values())).data
    data = first | {"hosts": {host: reading.data for host, reading in readings.items()}} if len(readings) > 1 else first
    return Inspection(kind, data, [result for host, reading in readings.items() for result in reading.results(host)])


def _read(read: Callable[[str], Reading], text: str) -> Reading:
    try:
        return read(text)
    except (ValueError, LookupError):
        return Reading({}, "it ends before anything can be read from it")

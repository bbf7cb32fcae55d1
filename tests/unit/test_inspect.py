"""`inspect` on the real captures: whole, pasted, cut and damaged."""

import json
import random
import re
from functools import cache

import pytest

from rackwright.errors import BadInput
from rackwright.inspection import inspect
from tests.support import SHARED, needs_shared
from tests.unit.inspecting import is_cut_short, read, verdicts

CAPTURES = SHARED / "captures"
KINDS = ["nvidia-smi-topo", "nvidia-smi-q", "nvidia-smi-q-xml", "ibstat", "ibnetdiscover", "nccl-tests", "nccl-debug"]
KINDS += ["dmesg-xid", "nvidia-smi-errors"]
FILES = sorted(path for kind in KINDS for path in (CAPTURES / kind).glob("*") if path.suffix != ".json")

# Model-labelled. A capture that isn't listed has no failure and no warning.
FINDINGS = {
    "h20-8gpu-2nic-no-legend": {"gpu-nic-distance": "warn"},
    "v100-8gpu-one-mlx5-driver440": {"gpu-nic-distance": "warn"},
    "a10-1gpu-535": {"remap-pending": "fail"},
    "h100-8gpu-535-fabric": {"throttling": "fail"},
    "h100-mig-590": {"mig-mode": "warn"},
    "h800-gpu0-525": {"output-complete": "warn", "ecc-mode": "warn"},
    "a100-mig-schema-v12": {"output-complete": "warn", "mig-mode": "warn"},
    "gb200-fabric-degraded-mock": {"fabric-health": "fail"},
    "gb200-lost-mock": {"gpu-lost": "fail", "ecc-uncorrected": "fail", "remap-failed": "fail"},
    "cx3-initializing-no-subnet-manager": {"port-state": "fail", "subnet-manager": "fail"},
    "h100-8ib-3eth-down": {"port-state": "warn"},
    "h100-roce-2-down": {"port-state": "fail"},
    "h100-roce-down-polling": {"port-state": "fail"},
    "h20-host-ethernet-down-trimmed": {"port-state": "fail"},
    "ndr-dgx-fabric": {"cabling-rails": "fail", "cabling-ports": "warn", "cabling-uplinks": "warn"},
    "a100-2gpu-debug-lines-interleaved": {"nccl-transport": "warn"},
    "a100-2node-system-error": {"nccl-cluster": "fail"},
    "h100-alltoall-network-failure": {"nccl-cluster": "fail"},
    "h100-sendrecv-slow-link-exponent-times": {"nccl-cluster": "warn"},
    "a100-4node-net-ib-no-gdr": {"nccl-gpudirect": "fail"},
    "container-net-socket-no-ib-device": {"nccl-transport": "warn"},
    "net-ib-with-bond-one-line": {"nccl-transport": "warn"},
    "xid119-gsp-timeout": {"xid": "fail"},
    "xid13-decode-iso": {"xid": "warn"},
}
CUT_SHORT = {"a100-vm-ibpanic-exit255", "ports-mode", "net-ib-with-bond-one-line"}
PARTLY_UNSEEN = CUT_SHORT | {"gb200-lost-mock", "a100-2node-system-error", "h100-alltoall-network-failure"}
# This log has a whole run of nccl-tests in it.
OTHER_KIND = {"container-net-socket-no-ib-device": "nccl-tests"}


@cache
def capture(name):
    return next(path for path in FILES if path.stem == name).read_text()


@needs_shared
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_capture(path):
    found, labels = inspect(path.read_bytes(), path.name), path.with_suffix(".expected.json")
    assert found.kind == OTHER_KIND.get(path.stem, path.parent.name)
    if labels.exists():
        wanted = json.loads(labels.read_text())
        assert {key: found.data[key] for key in wanted} == wanted
    errors = {"smi-health": "fail"} if found.kind == "nvidia-smi-errors" else {}
    assert verdicts(found, "fail", "warn") == FINDINGS.get(path.stem, errors)
    assert is_cut_short(found) == (path.stem in CUT_SHORT)
    assert bool(verdicts(found, "unverified")) == (path.stem in PARTLY_UNSEEN)


@needs_shared
def test_other_tools_output_is_not_taken_for_a_known_kind():
    others = [path for path in CAPTURES.glob("*/*") if path.parent.name not in KINDS and path.stat().st_size < 60_000]
    assert others
    for path in others:
        with pytest.raises(BadInput, match="is not output that inspect knows"):
            inspect(path.read_bytes(), path.name)


def before_each_line(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "spaces for tabs": str.expandtabs,
    "no indentation": lambda text: re.sub(r"(?m)^[ \t]+", "", text),
    "no last newline": str.rstrip,
    "prompt and fence": lambda text: f"Here it is:\n```console\nme@box:~$ sudo ./collect\n{text}\nme@box:~$\n```\n",
    "colour": lambda text: before_each_line("\x1b[0;32m")(text).replace("\n", "\x1b[0m\x1b[K\n"),
    "typeset": lambda text: re.sub(r"'([^'\n]*)'(?=\n| [-)])", "\u2018\\1\u2019", text).replace("  ", " \xa0"),
    "quoted": before_each_line("> > "),
    "srun": before_each_line(" 3: "),
    "mpirun": before_each_line("[1,0]<stdout>:"),
    "mpich": before_each_line("[0] "),
    "torchrun": before_each_line("[rank0]: "),
    "pdsh": before_each_line("gpu-07: "),
    "pdsh and srun": before_each_line("gpu-07: 0: "),
    "kubectl": before_each_line("[pod/job-0/main] 2025-03-01T10:00:00.123456789Z "),
    "compose": before_each_line("worker-1  | "),
    "jenkins": before_each_line("[2025-03-01T10:00:00.123Z] "),
}
ONE_OF_EACH = ["h100-8gpu-11nic-escapes", "a10-1gpu-535", "a100-1gpu-vm-570", "h100-8ib-3eth-down", "ports-mode"]
ONE_OF_EACH += ["a100-2gpu-debug-lines-interleaved", "roce-8nic-gdrdma", "xid119-gsp-timeout"]


@needs_shared
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_paste_reads_like_the_original(name):
    original = read(capture(name))
    pastes = {style: paste(capture(name)).encode() for style, paste in PASTES.items()}
    for style, content in (pastes | {"powershell": capture(name).encode("utf-16")}).items():
        found = inspect(content, "saved")
        assert (found.kind, found.data, verdicts(found)) == (original.kind, original.data, verdicts(original)), style


@needs_shared
@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("h100-8gpu-11nic-escapes", "GPU NUMA ID", "\nNIC10"),
        ("h200-1gpu-590-fabric", "NVSMI LOG", "    Processes  "),
        ("a100-1gpu-vm-570", "<nvidia_smi_log>", "</nvidia_smi_log>"),
        ("v100-single-edr", "CA type", "Link layer"),
        ("ndr-dgx-fabric", "MQM9701", "caguid"),
        ("h200-2node-allreduce", "nGpus", "Avg bus"),
        ("roce-8nic-gdrdma", "NCCL INFO ", "Init COMPLETE"),
    ],
)
def test_a_capture_that_is_cut_is_called_so_and_gets_no_new_failure(name, start, end):
    text = capture(name)
    failures = verdicts(read(text), "fail").keys()
    span = range(text.index(start) + len(start) + 1, text.index(end))
    for length in random.Random(name).sample(span, 4 if len(text) > 100_000 else 30):
        found = read(text[:length])
        assert is_cut_short(found), length
        assert verdicts(found, "fail").keys() <= failures, length
        assert verdicts(found, "pass").keys() <= {"nccl-transport"}, length


@needs_shared
def test_a_damaged_capture_is_refused_or_judged():
    chance = random.Random(1)
    for path in (path for path in FILES if path.stat().st_size < 20_000):
        for _ in range(4):
            content = path.read_bytes()
            start, end, stop = sorted(chance.randrange(len(content)) for _ in range(3))
            try:
                found = inspect(content[:start] + content[end:stop], "saved")
            except BadInput:
                continue
            assert "output-complete" in verdicts(found)
            json.dumps(found.data, allow_nan=False)

"""The software around the driver: its libraries and parameters, and the logs of what runs on it."""

import re
from datetime import datetime

from rackwright.facts.probe import Probe
from rackwright.facts.text import key_values

# Where the loader finds each, with links followed.
DRIVER_LIBRARIES = Probe(
    "driver-libraries",
    """cache=$(ldconfig -p) || exit
for name in libcuda.so.1 libnvidia-ml.so.1; do
  path=$(echo "$cache" | awk -v name=$name '$1 == name && /64/ { print $NF; exit }')
  echo "$name=$([ -z "$path" ] || readlink -e "$path")"
done""",
    lambda text: {name: key_values(text)[name] for name in ("libcuda.so.1", "libnvidia-ml.so.1")},
)


def parse_parameters(text: str) -> dict[str, str]:
    return dict(line.split(": ", 1) for line in text.splitlines())


DRIVER_PARAMETERS = Probe("driver-parameters", "cat /proc/driver/nvidia/params", parse_parameters)


def parse_fabric_manager_errors(text: str) -> list[str]:
    """The first line is the time of the boot. The log goes on across boots, and older lines are dropped."""
    booted, *lines = text.splitlines()
    since, stamp = datetime.strptime(booted, "%b %d %Y %H:%M:%S"), r"\[(\w{3} \d\d \d{4} [\d:]{8})\]"
    found = filter(None, (re.match(rf"{stamp} \[(?:ERROR|FATAL)\] \[tid \d+\] (.*)", line) for line in lines))
    return [match[2] for match in found if datetime.strptime(match[1], "%b %d %Y %H:%M:%S") >= since]


FABRIC_MANAGER_ERRORS = Probe(
    "fabric-manager-log",
    """date -d "@$(sed -n 's/^btime //p' /proc/stat)" '+%b %d %Y %T' && [ -e /var/log/fabricmanager.log ] ||
  { echo "there is no /var/log/fabricmanager.log" >&2; exit 1; }
grep -aE '\\[(ERROR|FATAL)\\]' /var/log/fabricmanager.log | tail -n 200""",
    parse_fabric_manager_errors,
)


def _parse_replica_errors(text: str) -> list[str]:
    first, *lines = text.splitlines()
    if not first.startswith("replicas:"):
        raise ValueError(first[:80])
    return lines


# Only from the error's own words on, because a runtime may log its key.
REPLICA_ERRORS = Probe(
    "replica-log",
    """runs=$(systemctl show -P InvocationID 'rackwright-replica-*') || exit
echo replicas:
for run in $runs; do
  journalctl -q -n 20000 -o cat "_SYSTEMD_INVOCATION_ID=$run" |
    grep -aoE '(NCCL WARN|NCCL error|CUDA error|CUDA out of memory).{0,160}' | tail -n 20
done""",
    _parse_replica_errors,
)

# The state of each container engine that is set to start at boot.
CONTAINER_ENGINES = Probe(
    "container-engines",
    """for name in docker containerd; do
  if systemctl -q is-enabled $name.service 2>/dev/null; then echo "$name=$(systemctl is-active $name.service)"; fi
done""",
    lambda text: dict(line.split("=") for line in text.splitlines()),
)

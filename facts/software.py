"""Packages, units, limits and the clock."""

import re
from dataclasses import dataclass

from rackwright.facts.probe import Probe
from rackwright.facts.text import finite, key_values


def parse_packages(text: str) -> dict[str, str]:
    rows = [line.split("\t") for line in text.splitlines()]
    return {name: version for status, name, version in rows if status == "installed"}


USES_RPM = "[ -e /etc/redhat-release ]"
"""A shell test. Either family can have the other's tools installed."""
# Several releases of these are installed side by side, so each goes by its full name, as Debian's do.
KERNEL_RPMS = "^kernel(-64k|-rt|-debug)?(-core|-devel.*|-modules.*)?$"

PACKAGES = Probe(
    "packages",
    rf"""{USES_RPM} || exec dpkg-query -W -f '${{db:Status-Status}}\t${{Package}}\t${{Version}}\n'
listed=$(rpm -qa --qf '%{{NAME}} %{{EVR}} %{{VERSION}}-%{{RELEASE}}.%{{ARCH}}\n') || exit
echo "$listed" | awk '$1 ~ /{KERNEL_RPMS}/ {{ $1 = $1 "-" $3 }}
  $1 != "gpg-pubkey" {{ sub(/^0:/, "", $2); print "installed\t" $1 "\t" $2 }}'""",
    parse_packages,
)

# RPMs are renamed and come in variants, and each then provides the name that it is asked for by.
PROVIDED = Probe(
    "provided",
    rf"""{USES_RPM} || exit 0
rpm -qa --qf '[%{{PROVIDENAME}}\n]' | grep -v '[(/]'""",
    lambda text: set(text.split()),
)


@dataclass(frozen=True)
class UnitState:
    exists: bool = False
    state: str = "inactive"
    file_state: str = ""
    user: str = ""
    memlock: str = ""

    @property
    def active(self) -> bool:
        return self.state == "active"

    @property
    def enabled(self) -> bool:
        return self.file_state == "enabled"


class Units(dict[str, UnitState]):
    """By name, without `.service`."""

    def __missing__(self, name: str) -> UnitState:
        return UnitState()


def parse_units(text: str) -> Units:
    blocks = [key_values(block) for block in text.strip().split("\n\n")]
    return Units(
        (
            block["Id"].removesuffix(".service"),
            UnitState(
                exists=block["LoadState"] != "not-found",
                state=block["ActiveState"],
                file_state=block.get("UnitFileState", ""),
                user=block.get("User", ""),
                memlock=block.get("LimitMEMLOCK", ""),
            ),
        )
        for block in blocks
    )


# systemd takes longer over a unit that it can't find than over one that it has. So it is asked only about those that
# have a file in its search path or still run, and about chrony, because with no name it would describe itself.
UNITS = Probe(
    "units",
    """set -- chrony
places=$(echo /etc/systemd/system*/ /run/systemd/*/)
for unit in chronyd firewalld irqbalance lldpd openibd opensm opensmd nvidia-persistenced nvidia-fabricmanager \\
  munge slurmd slurmctld containerd kubelet \\
  nvidia-dcgm nvidia-dcgm-exporter prometheus prometheus-node-exporter grafana-server; do
  for place in $places /usr/local/lib/systemd/system/ /usr/lib/systemd/system/ /lib/systemd/system/ \\
    /run/systemd/units/invocation:; do
    if [ -e $place$unit.service ] || [ -L $place$unit.service ]; then set -- "$@" $unit; break; fi
  done
done
for file in /etc/systemd/system/rackwright-*.service; do
  if [ -e "$file" ] || [ -L "$file" ]; then set -- "$@" "${file##*/}"; fi
done
exec systemctl show -p Id,LoadState,ActiveState,UnitFileState,User,LimitMEMLOCK "$@\"""",
    parse_units,
)


# The repositories that the node has without Rackwright.
APT_SOURCES = Probe(
    "apt-sources",
    r"""cd /etc/apt || exit 1
grep -shE --exclude='rackwright-*' '^(deb |URIs:)' sources.list sources.list.d/*.list sources.list.d/*.sources; true""",
    lambda text: {url.rstrip("/") for url in re.findall(r"https?://\S+", text)},
)
ACCOUNTS = Probe("accounts", "cut -d: -f1 /etc/passwd", str.split)


def parse_memlock(text: str) -> dict[str, str]:
    """What pam_limits gives, keyed as `* soft` or `root hard`. The last line wins."""
    limits = {}
    for fields in (line.partition("#")[0].split() for line in text.splitlines()):
        if len(fields) == 4 and fields[2] == "memlock":
            for kind in ("soft", "hard") if fields[1] == "-" else (fields[1],):
                limits[f"{fields[0]} {kind}"] = "unlimited" if fields[3] in ("-1", "infinity") else fields[3]
    return limits


MEMLOCK = Probe("limits", "cd /etc/security && grep -sh memlock limits.conf limits.d/*.conf; true", parse_memlock)


@dataclass(frozen=True)
class Clock:
    synchronised: bool
    source: str
    offset_seconds: float


def parse_tracking(text: str) -> Clock:
    fields = text.strip().split(",")
    return Clock(synchronised=fields[13] != "Not synchronised", source=fields[1], offset_seconds=finite(fields[4]))


CLOCK = Probe("chronyc", "chronyc -c -n tracking", parse_tracking)
EARLIER_TIME_SERVERS = Probe(
    "time-servers",
    r"""sed -n 's/^NTP=//p' /etc/systemd/timesyncd.conf /etc/systemd/timesyncd.conf.d/*.conf 2>/dev/null
[ ! -e /etc/ntpsec/ntp.conf ] || awk '$1 == "server" { print $2 }' /etc/ntpsec/ntp.conf
true""",
    lambda text: [name for name in dict.fromkeys(text.split()) if re.fullmatch(r"\w[\w.:-]*", name)],
)

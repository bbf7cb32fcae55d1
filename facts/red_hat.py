"""What RHEL and its rebuilds have: dnf's settings, SELinux, and firewalld, which any system may run."""

import re
from dataclasses import dataclass
from typing import Any

from rackwright.facts.probe import Probe
from rackwright.facts.text import key_values
from rackwright.facts.upkeep import SCRIPTS

LOCKS_DIR = "/etc/rackwright/versionlock.d"
LOCK_LIST = "/etc/dnf/plugins/versionlock.list"
CHRONY_CONF, CHRONY_SOURCES = "/etc/chrony.conf", "/etc/chrony/sources.d"
SELINUX_BOOLEANS = ("haproxy_connect_any", "keepalived_connect_any")

# The ids of the enabled repositories that the node has without Rackwright.
DNF_REPOSITORIES = Probe(
    "dnf-repositories",
    r"""grep -sh --exclude='rackwright-*' -e '^\[' -e '^enabled' /etc/yum.repos.d/*.repo; true""",
    lambda text: {name for name, off in re.findall(r"^\[(.+)\]\s*(enabled\s*=\s*[0FfNn])?", text, re.M) if not off},
)

# Rackwright's version locks that dnf's own list lacks.
LOST_LOCKS = Probe(
    "lost-locks",
    f"""[ -d {LOCKS_DIR} ] || exit 0
cat {LOCKS_DIR}/* | grep -v '^#' | if [ -e {LOCK_LIST} ]; then grep -vxFf {LOCK_LIST}; else cat; fi; true""",
    str.split,
)

CHRONY_READS_SOURCES = Probe(
    "chrony-sources", f"grep -sx 'sourcedir {CHRONY_SOURCES}' {CHRONY_CONF}; true", lambda text: bool(text.strip())
)


@dataclass(frozen=True)
class SeLinux:
    enforcing: bool
    modules: frozenset[str]
    booleans_on: frozenset[str]
    mislabelled: tuple[str, ...]
    """Of Rackwright's scripts."""


def parse_selinux(text: str) -> SeLinux | None:
    if not text.strip():
        return None
    return SeLinux(
        enforcing=key_values(text)["mode"] == "Enforcing",
        modules=frozenset(re.findall(r"^module (\S+)", text, flags=re.M)),
        booleans_on=frozenset(re.findall(r"^(\w+) --> on$", text, flags=re.M)),
        mislabelled=tuple(re.findall(r"^Would relabel (\S+)", text, flags=re.M)),
    )


# None where it is off. `semodule -l` would take seconds.
SELINUX = Probe(
    "selinux",
    f"""mode=$(getenforce 2>/dev/null) && [ "$mode" != Disabled ] || exit 0
echo "mode=$mode"
ls /var/lib/selinux/*/active/modules/400 2>/dev/null | sed 's/^/module /'
for name in {" ".join(SELINUX_BOOLEANS)}; do getsebool $name 2>/dev/null; done
[ ! -d {SCRIPTS} ] || restorecon -nvR {SCRIPTS}""",
    parse_selinux,
)

# The description of Rackwright's policy, as the running firewalld has it.
FIREWALLD_POLICY = Probe(
    "firewalld",
    """[ -e /etc/firewalld/policies/rackwright.xml ] && systemctl -q is-active firewalld || exit 0
firewall-cmd --verbose --info-policy=rackwright || [ $? = 140 ]""",
    lambda text: "".join(re.findall(r"^ *description: (\S+)", text, flags=re.M)),
    seconds=60,
)

PROBES: tuple[Probe[Any], ...] = (DNF_REPOSITORIES, LOST_LOCKS, CHRONY_READS_SOURCES, SELINUX, FIREWALLD_POLICY)

"""Probes that take a short cut give what the tool itself gives, asked the long way."""

from dataclasses import replace

import pytest

from rackwright.facts.software import UNITS
from rackwright.facts.system import DKMS, MODULES, WATCHED_MODULES


@pytest.mark.parametrize(
    ("change", "asks_dkms"),
    [
        (":", False),
        ("rm nvidia/kernel-*", True),
        ("rm -r nvidia/kernel-* nvidia/*/[0-9]*", True),
        ("rm -r nvidia/*/*/*/module", True),
        ("rm nvidia/[0-9]*/*/*/module/*", True),
        ("cp -a nvidia/[0-9]* nvidia/1.0", True),
        ("rm -r *", True),
    ],
)
def test_the_dkms_probe_says_what_dkms_says(roce_lab, change, asks_dkms):
    # On a copy of the tree, in a mount namespace of its own.
    said = roce_lab.ssh(
        "gpu-01",
        f"""unshare -m sh <<'END'
cp -a /var/lib/dkms /run/tree && mount --bind /run/tree /var/lib/dkms && cd /var/lib/dkms && {change}
dkms status; echo @@
dkms() {{ echo asked; command dkms "$@"; }}
{DKMS.command}
END
rm -r /run/tree""",
    )
    theirs, ours = said.split("@@")
    assert (DKMS.parse(ours), "asked" in ours) == (DKMS.parse(theirs), asks_dkms)


def test_the_modules_probe_says_what_modinfo_says_of_each(roce_lab):
    found = MODULES.parse(roce_lab.ssh("gpu-01", MODULES.command))
    each = 'echo "$(modinfo -F version $m)|$(modinfo -F license $m)|$(stat -c %Y "$(modinfo -n $m)" || echo 0)"'
    said = roce_lab.ssh("gpu-01", f"for m in {' '.join(WATCHED_MODULES)}; do {each}; done 2>/dev/null")
    assert [f"{one.disk_version or ''}|{one.licence}|{one.built_at}" for one in found.values()] == said.splitlines()
    assert found["nvidia_uvm"].depends == ("nvidia",) and not found["nv_peer_mem"].on_disk


@pytest.mark.parametrize("flavour", ["current", "current-open"])
def test_the_modules_probe_follows_debians_names_and_a_module_that_is_built_in(roce_lab, flavour):
    said = roce_lab.ssh(
        "gpu-01",
        f"""unshare -m sh <<'END'
({MODULES.command}); echo @@
cp -a /lib/modules/. /run/tree && mount --bind /run/tree /lib/modules && mount -t tmpfs none /usr/src
mkdir /usr/src/nvidia-{flavour}-535 && touch /usr/src/nvidia-{flavour}-535/dkms.conf
cd /lib/modules/$(uname -r)
for file in updates/dkms/nvidia*.ko; do mv $file updates/dkms/nvidia-{flavour}${{file#*/nvidia}}; done
find . -name ib_umad.ko -delete; echo kernel/drivers/infiniband/core/ib_umad.ko >>modules.builtin
printf 'ib_umad.license=Built in\\0' >modules.builtin.modinfo
depmod $(uname -r)
{MODULES.command}
END
rm -r /run/tree""",
    )
    before, after = map(MODULES.parse, said.split("@@"))
    built_in = replace(before["ib_umad"], disk_version=None, disk_is_loaded=False, depends=(), built_at=0)
    assert after == before | {"ib_umad": replace(built_in, licence="Built in")} and after["nvidia_uvm"].on_disk


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (":", (False, "inactive")),
        ("unit /usr/local/lib/systemd/system", (True, "inactive")),
        ("systemctl mask --runtime munge", (True, "inactive")),
        ("systemd-run --unit munge sleep 60", (True, "active")),
        ("unit /run/systemd/system; systemctl start munge; forget", (False, "active")),
    ],
)
def test_the_units_probe_misses_no_unit_that_systemd_knows(roce_lab, change, state):
    said = roce_lab.ssh(
        "gpu-01",
        f"""unit() {{ mkdir -p $1; printf '[Service]\\nExecStart=sleep 60\\n' >$1/munge.service; }}
forget() {{ rm -f /usr/local/lib/systemd/system/munge.service /run/systemd/system/munge.service; }}
{{ {change}; systemctl daemon-reload; }} >&2
({UNITS.command})
systemctl stop munge; forget; systemctl daemon-reload""",
    )
    units = UNITS.parse(said)
    assert (units["munge"].exists, units["munge"].state) == state
    assert units["rackwright-roce"].enabled and units["nvidia-fabricmanager"].active

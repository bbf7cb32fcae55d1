"""The operating system, the kernel and its modules."""

import re
from dataclasses import dataclass

from rackwright.catalog.systems import platform
from rackwright.facts.probe import Probe
from rackwright.facts.text import grep_tree, key_values


@dataclass(frozen=True)
class System:
    os: str
    """ID-VERSION_ID, as in ubuntu-24.04, without a minor release, as in rocky-9."""
    kernel: str
    newest_kernel: str
    """The one that a reboot starts."""
    architecture: str = "x86_64"
    kernel_arguments: tuple[str, ...] = ()
    next_kernel_arguments: tuple[str, ...] | None = None
    """From GRUB's default entry. None when the node doesn't boot with GRUB."""
    boot_id: str = ""
    intel: bool = True
    virtual_machine: bool = False
    secure_boot: bool = False
    runfile_driver: bool = False
    has_python: bool = True
    release: str = ""
    """The whole VERSION_ID."""

    @property
    def platform(self) -> str:
        return platform(self.os, self.architecture)

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys([self.kernel, self.newest_kernel]))


def parse_system(text: str) -> System:
    values = key_values(text)
    kernel, newest = values["kernel"], values["newest"] or values["kernel"]
    if not all(re.fullmatch(r"[0-9][\w.+~-]*", name) for name in (kernel, newest)):
        raise ValueError(f"{kernel!r} or {newest!r} is no kernel release")
    release = values["os"].rpartition("-")[2]
    return System(
        os=values["os"]
        if values["os"].startswith("ubuntu-")
        else values["os"].removesuffix(release) + release.partition(".")[0],
        release=release if re.fullmatch(r"[0-9.]+", release) else "",
        kernel=kernel,
        newest_kernel=newest,
        architecture=values["architecture"],
        kernel_arguments=tuple(values["cmdline"].split()),
        next_kernel_arguments=_next_arguments(values),
        boot_id=values["boot"],
        intel="intel" in values,
        virtual_machine="hypervisor" in values,
        secure_boot="secure_boot" in values,
        runfile_driver="runfile" in values,
        has_python="python" in values,
    )


def _next_arguments(values: dict[str, str]) -> tuple[str, ...] | None:
    if "args" in values:
        return tuple(values["args"].strip('"').split())
    return tuple(values["grub"].split()[2:]) if "grub" in values else None


def _efi_flag(name: str) -> str:
    return f"od -An -tu1 -j4 -N1 /sys/firmware/efi/efivars/{name}-* 2>/dev/null | grep -qw 1"


# A shell test. After `mokutil --disable-validation` the firmware still says that it is on, and nothing is enforced.
SECURE_BOOT = f"{{ {_efi_flag('SecureBoot')} && ! {_efi_flag('MokSBStateRT')}; }}"

# Only x86 has a CPU flag for a hypervisor.
SYSTEM = Probe(
    "system",
    rf""". /etc/os-release
echo "os=$ID-$VERSION_ID"
set -- $(uname -rm)
echo "kernel=$1"
echo "architecture=$2"
echo "newest=$(ls /boot | sed -n 's/^vmlinuz-\([0-9]\)/\1/p' | sort -V | tail -n 1)"
read -r line </proc/cmdline; printf '%s\n' "cmdline=$line"
read -r line </proc/sys/kernel/random/boot_id; echo "boot=$line"
{SECURE_BOOT} && echo secure_boot=
command -v update-grub >/dev/null && echo "grub=$(grep -s -m1 '^[[:space:]]*linux[[:space:]]' /boot/grub/grub.cfg)"
command -v grubby >/dev/null && grubby --info=DEFAULT 2>/dev/null | grep -m1 '^args='
command -v nvidia-uninstall >/dev/null && echo runfile=
command -v python3 >/dev/null && echo python=
grep -q GenuineIntel /proc/cpuinfo && echo intel=
grep -qw hypervisor /proc/cpuinfo && echo hypervisor=
[ "$2" = x86_64 ] || systemd-detect-virt -qc || ! systemd-detect-virt -qv || echo hypervisor=
true""",
    parse_system,
)


@dataclass(frozen=True)
class Module:
    loaded: bool = False
    loaded_version: str | None = None
    on_disk: bool = False
    disk_version: str | None = None
    disk_is_loaded: bool = False
    """The running module is the very build that is on disk."""
    depends: tuple[str, ...] = ()
    licence: str = ""
    built_at: int = 0


WATCHED_MODULES = (
    "nouveau",
    "nvidia",
    "nvidia_uvm",
    "nvidia_peermem",
    "nv_peer_mem",
    "mlx5_core",
    "mlx5_ib",
    "ib_core",
    "ib_uverbs",
    "ib_umad",
    "ib_ipoib",
    "gdrdrv",
)


def parse_modules(text: str) -> dict[str, Module]:
    tree = grep_tree(text)
    return {name: _module(tree[name]) for name in WATCHED_MODULES}


def _module(files: dict[str, str]) -> Module:
    loaded = files.get("initstate") == "live"
    return Module(
        loaded=loaded,
        loaded_version=files.get("version"),
        on_disk="disk/filename" in files,
        disk_version=files.get("disk/version"),
        disk_is_loaded=loaded and all(files.get(key) == files.get(f"disk/{key}") for key in ("version", "srcversion")),
        depends=tuple(filter(None, files.get("disk/depends", "").split(","))),
        licence=files.get("disk/license", ""),
        built_at=int(files.get("disk/time") or 0),
    )


# Debian renames the driver's files, so that nvidia_uvm is in nvidia-current-uvm.ko. `file_of NAME` sets $file.
MODULE_FILES = """flavour=
for source in /usr/src/nvidia-current-[0-9]*; do [ ! -e "$source/dkms.conf" ] || flavour=-current; done
for source in /usr/src/nvidia-current-open-*; do [ ! -e "$source/dkms.conf" ] || flavour=-current-open; done
file_of() { case $1 in nvidia*) file=nvidia$flavour${1#nvidia} ;; *) file=$1 ;; esac; }"""

# One modinfo answers for all. Each module's part starts with its file, or with its name if the kernel has it built in.
_BY_MODULE = r"""function module_of(file) {
  sub(/.*\//, "", file); sub(/\.ko.*/, "", file); sub(/-current(-open)?/, "", file); gsub(/-/, "_", file)
  return file
}
$1 == "name:" { named = $2 }
$1 == "filename:" { module = $2 == "(builtin)" ? named : module_of($2) }
$1 == "time:" { print module_of($3) "/disk/time:" $2 }
/^(filename|version|srcversion|depends|license):/ { sub(/: */, ":"); print module "/disk/" $0 }"""

MODULES = Probe(
    "modules",
    rf"""command -v modinfo >/dev/null || exit 127
cd /sys/module || exit 1
kernel=$(uname -r)
{MODULE_FILES}
names="{" ".join(WATCHED_MODULES)}" files=
for name in $names; do files="$files $name/initstate $name/version $name/srcversion"; done
grep -sH . $files
cd /
set --
for name in $names; do file_of $name; set -- "$@" $file; echo "$name/asked:"; done
said=$(modinfo -k "$kernel" "$@" 2>/dev/null)
{{
  printf '%s\n' "$said"
  stat -Lc 'time: %Y %n' $(printf '%s\n' "$said" | sed -n 's,^filename: */,/,p') 2>/dev/null
}} | awk '{_BY_MODULE}'
""",
    parse_modules,
)


# The kernels whose mlx5_core is newer than their initramfs.
STALE_INITRAMFS = Probe(
    "initramfs",
    """for image in /boot/initrd.img-* /boot/initramfs-*.img; do
  kernel=${image#/boot/init*-}
  kernel=${kernel%.img}
  module=$(modinfo -k "$kernel" -n mlx5_core 2>/dev/null) || continue
  [ -z "$(find "$module" -newer "$image" 2>/dev/null)" ] || echo "$kernel"
done""",
    str.split,
)


@dataclass(frozen=True)
class DkmsBuild:
    module: str
    version: str
    kernel: str | None
    installed: bool


def parse_dkms(text: str) -> list[DkmsBuild]:
    pattern = re.compile(r"^([\w.+-]+)/([\w.+~-]+)(?:, (\S+), \S+)?: (\w+)", re.M)
    return [DkmsBuild(m[1], m[2], m[3], m[4] == "installed") for m in pattern.finditer(text)]


# `dkms status` takes seconds, because it compares every module. It calls a build installed when the kernel's link in
# its tree leads there (`_is_module_installed`, from 2.8.7 to 3.4.3). It is asked whenever the tree holds anything else.
_ALL_INSTALLED = """! grep -qs '^[^#]*dkms_tree=' /etc/dkms/framework.conf /etc/dkms/framework.conf.d/*.conf || exit 1
for weak in /lib/modules/*/weak-updates/*; do [ ! -e "$weak" ] || exit 1; done
cd /var/lib/dkms || exit 1
for source in */*/source; do
  [ -L "$source" ] && [ -e "$source/dkms.conf" ] || exit 1
  release=${source%/source}
  for build in "$release"/[0-9]*/*; do
    kernel=${build#"$release"/} architecture=${build##*/}
    kernel=${kernel%/*}
    for module in "$build"/module/*.ko*; do [ -e "$module" ] || exit 1; done
    [ "${release%/*}/kernel-$kernel-$architecture" -ef "$build" ] || exit 1
    echo "$release, $kernel, $architecture: installed"
  done
done"""
DKMS = Probe(
    "dkms",
    f"""command -v dkms >/dev/null || exit 127
if builds=$({_ALL_INSTALLED}) 2>/dev/null; then echo "$builds"; else dkms status; fi""",
    parse_dkms,
    seconds=60,
)


REBOOT_RECORD_FILE = "/var/lib/rackwright/rebooted-for"


@dataclass(frozen=True)
class RebootRecord:
    """What Rackwright's last reboot was meant to bring about. It is removed once that has come true."""

    boot_id: str
    """Of the boot that it ended."""
    causes: frozenset[str]


def parse_reboot_record(text: str) -> RebootRecord:
    boot_id, *causes = text.splitlines() or [""]
    return RebootRecord(boot_id, frozenset(causes))


REBOOT_RECORD = Probe("rebooted-for", f"[ ! -e {REBOOT_RECORD_FILE} ] || cat {REBOOT_RECORD_FILE}", parse_reboot_record)

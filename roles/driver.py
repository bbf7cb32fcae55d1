"""The NVIDIA driver, pinned as one family, with persistence on."""

from collections.abc import Iterator

from rackwright.facts.gpu import GPUS
from rackwright.facts.probe import Facts
from rackwright.facts.software import PACKAGES
from rackwright.facts.system import MODULES
from rackwright.plan.software import Repository, cuda_repository, driver_package_names
from rackwright.roles import apt
from rackwright.roles.context import Context
from rackwright.roles.templating import drop_in, lines_file, render
from rackwright.state.packages import Package
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.settings import Setting, after_reboot, module
from rackwright.state.units import Unit, restart_command

_MODULES = ["nvidia", "nvidia_uvm"]


def source(context: Context) -> Repository:
    return cuda_repository(context.cluster.spec.mirrors, context.system.os)


def family(context: Context) -> dict[str, str]:
    """Every package of the decided release. Empty before the first apply."""
    return context.driver.packages.get(context.system.os, {})


def package_names(context: Context) -> list[str]:
    return driver_package_names(context.node, context.driver, context.system.os)


def is_installed(context: Context) -> bool:
    installed, wanted = context.facts.maybe(PACKAGES) or {}, family(context)
    return all(name in installed and installed[name] == wanted.get(name) for name in package_names(context))


def not_running(context: Context) -> str | None:
    modules = context.facts.maybe(MODULES)
    running = is_installed(context) and modules and modules["nvidia"].disk_is_loaded
    return None if running else "the new driver to be running"


def declare(context: Context) -> Iterator[Resource]:
    decided, wanted = context.driver, family(context)
    yield from apt.repository(context, source(context))
    # Offline, before any release is decided, the branch is all that is known.
    pinned = wanted or dict.fromkeys(package_names(context), f"{decided.version or decided.branch}*")
    yield apt.pins("driver", pinned, 1001, Disturbs.NOTHING if is_installed(context) else Disturbs.REBOOT)
    yield drop_in("nvidia-persistenced", render("driver/persistenced.conf"), "keep persistence mode on")
    yield lines_file("/etc/modules-load.d/rackwright-nvidia.conf", _MODULES, "an unprivileged service can't load them")
    for name in package_names(context):
        yield Package(name=name, version=wanted.get(name), reason=f"driver {decided.version}", disturbs=Disturbs.REBOOT)
    yield from apt.dkms_builds(context, "nvidia", decided.version)
    yield Unit(name="nvidia-persistenced", reason="keep persistence mode on")

    def stale_module(facts: Facts) -> str:
        nvidia = facts[MODULES]["nvidia"]
        return f"{nvidia.loaded_version} loaded" if nvidia.loaded and not_running(context) else "none"

    yield after_reboot(
        "old driver in the kernel",
        stale_module,
        "none",
        "the module and the libraries must be one version",
        "The initramfs may hold the old module. Run `update-initramfs -u` and `dkms status`.",
    )
    for name in _MODULES:
        yield module(name, "drives the GPUs", waits_for=_cannot_load(context))
    yield Setting(
        name="persistence mode",
        read=lambda facts: "on" if all(gpu.persistence for gpu in facts[GPUS]) else "off",
        wanted="on",
        command=restart_command("nvidia-persistenced"),
        reason="otherwise every job initialises the GPUs anew",
        waits_for=not_running(context),
    )


def _cannot_load(context: Context) -> str | None:
    modules = context.facts.maybe(MODULES)
    if not modules or not is_installed(context) or not modules["nvidia"].on_disk:
        return "the driver to be installed"
    if modules["nouveau"].loaded:
        return "nouveau to be gone"
    return not_running(context) if modules["nvidia"].loaded else None

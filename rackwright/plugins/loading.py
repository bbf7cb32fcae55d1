"""Runs a spec's Python plug-ins. Only `plug_in` does, and opening an archive never calls it."""

import sys
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from rackwright.checks.acceptance import ACCEPTANCE_CHECKS
from rackwright.checks.check import HEALTH
from rackwright.checks.site import checks_of
from rackwright.errors import BadInput
from rackwright.facts.probe import Unobserved
from rackwright.plan.cluster import Cluster, Plugged
from rackwright.plugins.declaring import Declared, SiteCheck, SiteRole
from rackwright.plugins.guard import explain, guarded
from rackwright.roles import ROLES, acceptance
from rackwright.spec.plugins import CODE


def plug_in(cluster: Cluster) -> Cluster:
    """From here on, its own roles and checks count. A second call does nothing."""
    if cluster.plugged.is_loaded:
        return cluster
    paths = dict.fromkeys(cluster.file(name).resolve() for name in cluster.spec.plugins)
    if any(path.suffix == CODE for path in paths) and _is_unpacked_archive(cluster.path):
        raise BadInput(
            f"{cluster.path} is part of an archive, so its plug-ins are not run. Give `rackwright verify` its folder."
        )
    found = [one for path in paths if path.suffix == CODE for one in _declared_in(path)]
    roles = [one for one in found if isinstance(one, SiteRole)]
    checks = [one for one in found if isinstance(one, SiteCheck)]
    _refuse_twins("role", roles, {*ROLES, acceptance.NAME, "preflight", HEALTH})
    _refuse_twins("check", checks, {*(one.name for one in checks_of(cluster)), *ACCEPTANCE_CHECKS})
    commands: dict[str, str] = {}
    for one in found:
        for probe in one.probes:
            if commands.setdefault(probe.name, probe.command) != probe.command:
                raise BadInput(f"{one.source}: there is a probe {probe.name!r} already. Name this one otherwise.")
    scopes = [*((one, "role", one.applies) for one in roles), *((one, "check", one.check.applies) for one in checks)]
    cluster.plugged = Plugged(
        is_loaded=True,
        roles={one.name: one.declare for one in roles},
        before_first_boot=frozenset(one.name for one in roles if one.before_first_boot),
        checks=[one.check for one in checks],
        probes=lambda node: list(
            {probe.name: probe for one in roles if one.applies(cluster, node) for probe in one.probes}.values()
        ),
        on_no_host=[
            f"{one.source}: the {kind} {one.name}"
            for one, kind, applies in scopes
            if not any(applies(cluster, node) for node in cluster.machines.values())
        ],
    )
    return cluster


def _is_unpacked_archive(spec: Path) -> bool:
    return spec.name == "spec.yaml" and spec.with_name("manifest.json").exists()


def _declared_in(path: Path) -> list[Declared]:
    # Under a name of its own and off sys.path, so that it can shadow nothing.
    module = ModuleType(f"rackwright_plugin_{sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    doing = "this plug-in can't be loaded"
    try:
        with guarded(str(path), doing, BadInput):
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except Unobserved as error:
        raise BadInput(f"{explain(error, str(path), doing)}. Raise that only in a role or a check.") from None
    found = {id(one): one for one in vars(module).values() if isinstance(one, Declared)}
    if not found:
        raise BadInput(
            f"{path}: this plug-in has no role and no check. Put @role or @check(...) from rackwright.plugins "
            "above a function, or take the file out of `plugins`."
        )
    return list(found.values())


def _refuse_twins(kind: str, own: Iterable[Declared], taken: set[str]) -> None:
    for one in own:
        if one.name in taken:
            raise BadInput(f"{one.source}: there is a {kind} {one.name!r} already. Name yours otherwise.")
        taken.add(one.name)

"""Commands on a cluster."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rackwright.plan.cluster import Cluster

Spec = Annotated[Path, typer.Argument(help="The cluster's YAML file.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Limit = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only these hosts or groups. Wildcards work.")]


def validate(spec: Spec, as_json: Json = False) -> None:
    """Check a spec, offline."""
    from rackwright.plan.cluster import load_cluster

    cluster = load_cluster(spec)
    cluster.refuse_bad_cable_list()
    if cluster.spec.plugins:
        _try_plugins(cluster)
    if cluster.spec.waivers or cluster.spec.checks:
        from rackwright.checks.site import refuse_unknown_checks

        refuse_unknown_checks(cluster)
    # No model could run there, so this is a fault of the spec. `plan` still loads it, to explain.
    if any(map(cluster.why_no_runtime, cluster.spec.serving)):
        cluster.refuse_unbuilt()
    if as_json:
        print(json.dumps(_resolved(cluster), indent=2))
    else:
        gpus = sum(node.server.gpus for node in cluster.nodes.values())
        print(
            f"{spec} is valid: {cluster.spec.name}, {len(cluster.nodes)} nodes, {gpus} GPUs, "
            f"{cluster.spec.fabric.kind} fabric."
        )
    _note_unbuilt(cluster, "apply will refuse")
    note_model_mistakes(cluster)


def _try_plugins(cluster: "Cluster") -> None:
    """Their roles run on typical hardware, so that a mistake shows before any node is contacted."""
    from rackwright.plugins.loading import plug_in
    from rackwright.run.render import managed_files, typical_context

    plugged = plug_in(cluster).plugged
    for what in plugged.on_no_host:
        print(f"Note: {what} runs nowhere, because its `hosts` match no host or group of this spec.", file=sys.stderr)
    if roles := plugged.roles:
        tried = set()
        for node in cluster.machines.values():
            context = typical_context(cluster, node)
            labels = tuple(one.label for role in roles.values() for one in role(context))
            # All roles together, which takes longer, only for one node of each kind.
            if (kind := (labels, *cluster.groups(node))) not in tried:
                tried.add(kind)
                managed_files(cluster, node)


def note_model_mistakes(cluster: "Cluster") -> None:
    from rackwright import catalog

    spellings = {name.lower(): name for name in catalog.MODELS}
    for entry in cluster.spec.serving:
        if entry.model not in catalog.MODELS and (known := spellings.get(entry.model.lower())):
            print(
                f"Note: {entry.model} gets none of the catalog's settings, such as its tool parser. Write {known}.",
                file=sys.stderr,
            )
        row, public = catalog.MODELS.get(entry.model), not cluster.spec.mirrors.huggingface
        if row and row.gated and public and entry.source == "huggingface" and not entry.hub_token:
            print(f"Note: {entry.model} is gated, so the real hub will ask for `hub_token`.", file=sys.stderr)


def _resolved(cluster: "Cluster") -> dict[str, Any]:
    """Secrets appear as the references that the spec gives. Their values are never read here."""
    from rackwright.spec.model import Settings

    resolved = cluster.spec.model_dump(mode="json", exclude={"nodes", "overrides", *Settings.model_fields})
    rails = cluster.lock.rails
    resolved["nodes"] = [
        {
            "host": node.name,
            "group": node.group,
            **node.settings.model_dump(mode="json"),
            "gpus": node.server.gpus if node.has_gpus else 0,
            "rails": node.rail_count,
            "rail_addresses": [f"{address}/{rails.prefix}" for address in rails.addresses.get(node.name, ())]
            if rails
            else [],
        }
        for node in cluster.machines.values()
    ]
    for entry in resolved["serving"]:
        entry["hosts"] = cluster.lock.serving[entry["name"]].hosts
    return resolved


def _note_unbuilt(cluster: "Cluster", consequence: str) -> None:
    for name, reason in cluster.unbuilt().items():
        print(f"Note: {consequence} serving {name!r}: {reason}.", file=sys.stderr)


def render(spec: Spec, out: Annotated[Path, typer.Option(help="Files go to OUT/HOST/etc/...")]) -> None:
    """Write every managed file, offline, for the catalog's typical hardware. Secrets are left out."""
    from rackwright.plan.cluster import load_cluster
    from rackwright.plan.shapes import learn_shapes
    from rackwright.run import render as renderer

    cluster, _ = learn_shapes(load_cluster(spec), ask_the_hub=False)
    print(f"Wrote {renderer.render(cluster, out)} files for {len(cluster.machines)} hosts to {out}.")
    _note_unbuilt(cluster, "there are no files for")


def apply(
    spec: Spec,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't show the changes and ask first.")] = False,
    dry: Annotated[bool, typer.Option("--dry", help="Show the changes and make none.")] = False,
    limit: Limit = None,
    allow_reboot: Annotated[bool, typer.Option("--allow-reboot", help="Act as `reboot: when-idle`.")] = False,
    allow_restart: Annotated[bool, typer.Option("--allow-restart", help="May stop its own replicas.")] = False,
    allow_disruption: Annotated[
        bool, typer.Option("--allow-disruption", help="Go ahead despite other people's GPU work.")
    ] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Decide the locked versions anew.")] = False,
    allow_downtime: Annotated[
        bool, typer.Option("--allow-downtime", help="May stop a model's only replica or only front.")
    ] = False,
    allow_retry: Annotated[
        bool, typer.Option("--allow-retry", help="Try a change again that has been taken back twice.")
    ] = False,
) -> None:
    """Make the cluster what the spec says. This runs deploys/cluster.py."""
    # First, because it patches the standard library for gevent.
    from pyinfra_cli.main import main as pyinfra_main  # isort: skip
    from pyinfra.context import ctx_state

    from rackwright.plan.cluster import SPEC_VARIABLE
    from rackwright.run.session import Session

    package = Path(__file__).parents[1]
    data = {
        "allow_reboot": allow_reboot,
        "allow_restart": allow_restart,
        "allow_disruption": allow_disruption,
        "upgrade": upgrade,
        "allow_downtime": allow_downtime,
        "allow_retry": allow_retry,
    }
    os.environ[SPEC_VARIABLE] = str(spec)
    sys.argv = [
        "pyinfra",
        *(flag for flag, given in (("-y", yes and not dry), ("--dry", dry)) if given),
        *(f"--limit={pattern}" for pattern in limit or []),
        *(f"--data={name}=true" for name, given in data.items() if given),
        str(package / "inventory" / "prod.py"),
        str(package / "deploys" / "cluster.py"),
    ]
    try:
        pyinfra_main()
    except SystemExit as ended:
        # pyinfra knows only 0 and 1. The session also knows when nothing failed but something went unseen.
        session = Session.find(ctx_state.get()) if ctx_state.isset() else None
        raise typer.Exit(session.exit_status() or 1 if session and ended.code == 1 else int(ended.code or 0)) from None

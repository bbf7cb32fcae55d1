"""`rackwright lab`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackwright.cli.cluster import Spec, note_model_mistakes
from rackwright.cli.group import QuickHelp
from rackwright.errors import BadInput, Exit

if TYPE_CHECKING:
    from rackwright.plan.cluster import Cluster

app = typer.Typer(
    cls=QuickHelp,
    help="Rehearse on simulated servers. RACKWRIGHT_LAB names the lab, if you run several.",
    no_args_is_help=True,
)
Host = Annotated[str, typer.Argument(help="A host of the lab's spec.", show_default=False)]


class Backend(StrEnum):
    NSPAWN = "nspawn"
    VM = "vm"
    DOCKER = "docker"
    PODMAN = "podman"

    @property
    def is_engine(self) -> bool:
        return self in (Backend.DOCKER, Backend.PODMAN)


BackendOption = Annotated[
    Backend,
    typer.Option(help="Containers; virtual machines with a real kernel; or the containers inside an engine's."),
]


@app.callback()
def _pass_to_the_engine(context: typer.Context) -> None:
    if context.invoked_subcommand in ("status", "ssh", "reboot", "mirror", "replace", "fault"):
        from rackwright.lab.engine import EngineLab

        if (lab := EngineLab.chosen()).is_running():
            raise typer.Exit(lab.call(sys.argv[1:]))


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    from rich.console import Console

    console = Console(stderr=True)
    with console.status("") as status:
        yield status.update if console.is_terminal else lambda message: print(message, file=sys.stderr)


def _note_hooks(cluster: "Cluster") -> None:
    from rackwright.lab.spec_copy import has_controller_hooks

    if has_controller_hooks(cluster):
        print("Note: the lab's spec lacks `drain` and `undrain`, which would act on the real servers.", file=sys.stderr)


@app.command()
def prepare(backend: BackendOption = Backend.NSPAWN) -> None:
    """Install the programs that the lab needs, and build its image. `up` does the same when it has to."""
    from rackwright.lab import engine, start
    from rackwright.lab.requirements import require_host

    if backend.is_engine:
        raise typer.Exit(engine.prepare(backend))
    require_host()
    with _progress() as progress:
        start.prepare(progress, for_vms=backend is Backend.VM)


@app.command()
def up(
    spec: Spec,
    replace: Annotated[bool, typer.Option("--replace", help="End a running lab first.")] = False,
    disk_mb: Annotated[
        int | None, typer.Option(min=16, metavar="N", help="Keep each node's disk in N MB of memory, for `fill-disk`.")
    ] = None,
    ibsim: Annotated[
        bool, typer.Option("--ibsim", help="Run the real opensm and infiniband-diags, on the planned fabric in ibsim.")
    ] = False,
    backend: BackendOption = Backend.NSPAWN,
) -> None:
    """Boot bare nodes for a spec. The last line printed is the path of the lab's spec."""
    from rackwright.lab import control, start
    from rackwright.lab.engine import EngineLab
    from rackwright.lab.model import MODEL
    from rackwright.lab.place import Lab
    from rackwright.lab.requirements import require_host
    from rackwright.plan.cluster import load_cluster
    from rackwright.plan.shapes import learn_shapes

    (cluster, _), lab = learn_shapes(load_cluster(spec), ask_the_hub=False), Lab.chosen()
    in_engine = EngineLab.chosen()
    if not backend.is_engine:
        require_host()
    if replace and backend.is_engine and any(map(spec.resolve().is_relative_to, (lab.folder, in_engine.folder))):
        raise BadInput(f"{spec} goes with the lab that it is in. Copy it elsewhere, or name your own spec.")
    if replace:
        control.down(lab)
        in_engine.down()
    if lab.is_running() or in_engine.is_running():
        raise BadInput(start.ALREADY_RUNNING)
    if backend.is_engine:
        flags = [*[f"--disk-mb={disk_mb}"] * bool(disk_mb), *["--ibsim"] * ibsim]
        raise typer.Exit(in_engine.up(backend, cluster, flags))
    with _progress() as progress:
        start.up(lab, cluster, progress, disk_mb, ibsim, backend is Backend.VM)
    systems = " and ".join(sorted({node["os"] for node in control.nodes(lab)}))
    simulated = "GPUs and NVIDIA's software" if backend is Backend.VM else "GPUs, NICs and NVIDIA's software"
    print(f"{len(cluster.machines)} bare nodes are up as {systems}. {simulated} are simulated.", file=sys.stderr)
    if cluster.spec.serving:
        print(
            f"A model keeps its layout, with stand-in shards. The text comes from {MODEL} on the CPU.", file=sys.stderr
        )
    note_model_mistakes(cluster)
    _note_hooks(cluster)
    print(f"Next: rackwright apply {lab.spec}", file=sys.stderr)
    print(lab.spec)


@app.command()
def vagrantfile(
    spec: Spec,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")] = Path("vagrant-lab"),
) -> None:
    """Write a Vagrantfile for libvirt and VirtualBox, with all that its machines need."""
    from rackwright.lab.requirements import require_host
    from rackwright.lab.vagrant import folder
    from rackwright.plan.cluster import load_cluster
    from rackwright.plan.shapes import learn_shapes

    cluster, _ = learn_shapes(load_cluster(spec), ask_the_hub=False)
    folder.refuse_unsuitable(cluster, out.resolve())
    require_host()
    with _progress() as progress:
        copy = folder.write(cluster, out.resolve(), progress)
    _note_hooks(cluster)
    print(f"Next: `vagrant up` in {out}, then `pyinfra {out / 'inventory.py'} deploys/cluster.py`", file=sys.stderr)
    print(copy)


@app.command()
def down() -> None:
    """End the lab and remove all that it made. Its cache stays."""
    from rackwright.lab import control
    from rackwright.lab.engine import EngineLab
    from rackwright.lab.place import Lab

    ended = [EngineLab.chosen().down(), control.down(Lab.chosen())]
    print("The lab is down." if any(ended) else "No lab was running.")


@app.command()
def status() -> None:
    """Show the nodes. Exits with 1 when no lab is running."""
    from concurrent.futures import ThreadPoolExecutor

    from rich.console import Console
    from rich.table import Table

    from rackwright.lab import control
    from rackwright.lab.place import Lab

    lab = Lab.chosen()
    if not lab.is_running():
        if lab.heartbeat.exists():
            # It was killed outright, and could not clear up after itself.
            lab.sweep()
        print("No lab is running.")
        raise typer.Exit(Exit.FINDINGS)
    nodes, table = control.nodes(lab), Table("host", "state", "system", "GPUs (simulated)", "SSH", box=None)
    with ThreadPoolExecutor(8) as pool:
        for node, state in zip(nodes, pool.map(lambda node: control.state_of(lab, node), nodes), strict=True):
            table.add_row(node["host"], state, node["os"], node["gpu"]["name"], f"127.0.0.1:{node['port']}")
    Console(width=None if sys.stdout.isatty() else 160).print(table)
    print(f"Spec: {lab.spec}")


@app.command(context_settings={"ignore_unknown_options": True})
def ssh(
    host: Host,
    command: Annotated[list[str] | None, typer.Argument(help="After --, as for ssh.")] = None,
) -> None:
    """Log in to a node, or run a command there."""
    from rackwright.lab import control
    from rackwright.lab.place import Lab

    lab = Lab.chosen()
    os.execvp("ssh", [*control.ssh_command(lab, control.find(lab, host)), "--", *(command or [])])


@app.command()
def reboot(
    host: Host, power_cycle: Annotated[bool, typer.Option("--power-cycle", help="Start from cold.")] = False
) -> None:
    """Reboot a node, or turn it on, and wait until its services are up."""
    from rackwright.lab import control
    from rackwright.lab.place import Lab

    lab = Lab.chosen()
    node = control.find(lab, host)
    with _progress() as progress:
        progress(f"Rebooting {node['host']}")
        control.reboot(lab, node, power_cycle)
    print(f"{node['host']} is back.")


@app.command()
def mirror(state: Annotated[str, typer.Argument(help="on, off, or proxy-only.")]) -> None:
    """Cut the lab's mirror off, to rehearse a bundle or a proxy."""
    from rackwright.lab import control, proxy
    from rackwright.lab.place import Lab

    if state not in proxy.STATES:
        raise BadInput(f"{state!r} is not known. Allowed: {', '.join(proxy.STATES)}.")
    lab = Lab.chosen()
    control.nodes(lab)
    proxy.set_mirror(lab, state)
    print(f"The mirror is {state}.")


@app.command()
def replace(
    host: Host,
    unknown_key: Annotated[
        bool, typer.Option("--unknown-key", help="Leave the old host key in known_hosts, as real life does.")
    ] = False,
) -> None:
    """Put a blank server in a node's place, with new GUIDs, serial numbers and host key, and boot it."""
    from rackwright.lab import control
    from rackwright.lab.place import Lab

    lab = Lab.chosen()
    node = control.find(lab, host)
    with _progress() as progress:
        progress(f"Replacing {node['host']}")
        control.replace(lab, node, tell_the_site=not unknown_key)
    print(f"{node['host']} is a blank server now.")


def _fault_names() -> list[str]:
    from rackwright.lab.sim.faults import FAULTS

    return list(FAULTS)


@app.command()
def fault(
    host: Host,
    name: Annotated[str, typer.Argument(help="One of `lab faults`.", show_default=False, autocompletion=_fault_names)],
) -> None:
    """Break something on a node."""
    from rackwright.lab import control
    from rackwright.lab.place import Lab
    from rackwright.lab.sim.faults import FAULTS
    from rackwright.spec.problems import choices

    if name not in FAULTS:
        raise BadInput(f"There is no fault {name!r}. {choices(name, FAULTS)}")
    lab = Lab.chosen()
    node = control.find(lab, host)
    control.inject(lab, node, name)
    print(f"{node['host']}: {FAULTS[name][0]}")


@app.command()
def faults() -> None:
    """List the faults."""
    from rackwright.lab.sim.faults import FAULTS

    for name, (description, _) in FAULTS.items():
        print(f"{name:28}{description}")

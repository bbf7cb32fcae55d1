"""`lab prepare` and `lab up`."""

import json
import math
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from rackwright.errors import BadInput, RackwrightError
from rackwright.lab import blueprint, control, debian_driver, ibsim, simulator
from rackwright.lab.image import build_image
from rackwright.lab.mirror import build_mirror, download_wheels
from rackwright.lab.model import build_model
from rackwright.lab.place import PORTS_VARIABLE, Lab, hand_to_user
from rackwright.lab.requirements import require_qemu, require_rpm_tools
from rackwright.lab.sim.systems import SYSTEMS
from rackwright.lab.vm import image as vm_image
from rackwright.lab.vm import profile as vm_profile
from rackwright.plan.cluster import Cluster

Progress = Callable[[str], None]
ALREADY_RUNNING = "A lab is running already. End it with `rackwright lab down`, or name another in RACKWRIGHT_LAB."
_PROXY = "the proxy"
# With more, probes that a server answers at once would run out of time.
_NODES_A_CORE = 8
_USUAL_SYSTEMS = ("debian-12", "ubuntu-24.04")


def prepare(
    progress: Progress,
    versions: dict[str, list[str]] | None = None,
    systems: Iterable[str] = (),
    with_own_driver: Iterable[str] = (),
    for_vms: bool = False,
) -> dict[str, str]:
    """Build what is not in the cache yet, and say where each part is.

    `systems` are needed beside the usual ones, and `with_own_driver` are those whose real driver is.
    """
    os.umask(0o022)
    names = sorted({*_USUAL_SYSTEMS, *systems})
    userlands = sorted({SYSTEMS[name].userland for name in names})
    if "rpm" in userlands:
        require_rpm_tools()
    if for_vms:
        require_qemu()
    progress("Preparing the node image, the model and the wheels (about a minute, the first time)")
    with ThreadPoolExecutor() as pool:
        model, built = pool.submit(build_model), pool.map(build_image, userlands)
        wheels = list(pool.map(download_wheels, ["3.11", *["3.13"] * ("trixie" in userlands)]))
        images = dict(zip(userlands, built, strict=True))
    drivers = {}
    for codename in sorted({SYSTEMS[name].userland for name in with_own_driver}):
        progress(f"Preparing Debian's own NVIDIA driver for {codename}, with a compiler and kernel headers")
        drivers[codename] = debian_driver.download(images[codename], codename)
    if for_vms:
        progress("Preparing a disk with Debian's kernel and GRUB (a few minutes, the first time)")
    disk = vm_image.build_disk(images["bookworm"]) if for_vms else None
    progress("Preparing the mirror")
    parts = {
        "image": images["bookworm"],
        "model": model.result(),
        "simulator": simulator.compiled_for(images.values()),
        "mirror": build_mirror(images, wheels, versions or {}, names, drivers, disk),
        **({"vm": disk} if disk else {}),
        **{f"driver-{codename}": path for codename, path in drivers.items()},
    }
    return {
        name: str(path) for name, path in (parts | {f"image-{name}": path for name, path in images.items()}).items()
    }


def up(
    lab: Lab,
    cluster: Cluster,
    progress: Progress,
    disk_mb: int | None = None,
    on_ibsim: bool = False,
    in_vms: bool = False,
) -> None:
    if lab.is_running():
        raise BadInput(ALREADY_RUNNING)
    if len(cluster.machines) > blueprint.MAX_NODES:
        raise BadInput(f"A lab holds up to {blueprint.MAX_NODES} nodes. Rehearse with fewer hosts.")
    if in_vms and (on_ibsim or disk_mb):
        raise BadInput(f"{'--ibsim' if on_ibsim else '--disk-mb'} works only in containers. Leave it or --backend out.")
    if in_vms:
        vm_profile.refuse_unsuitable(cluster)
    if on_ibsim:
        ibsim.refuse_unsuitable(cluster)
    secrets = {name: node.settings.ssh.sudo_password for name, node in cluster.machines.items()}
    passwords = {name: cluster.reveal(secret) for name, secret in secrets.items() if secret}
    systems = [node.settings.os for node in cluster.machines.values() if node.settings.os]
    own = [str(node.settings.os) for node in cluster.nodes.values() if node.has_distribution_driver]
    parts = prepare(progress, blueprint.named_versions(cluster), systems, own, in_vms)
    if on_ibsim:
        parts["ibsim"] = str(ibsim.unpack(Path(parts["image"])))

    progress(f"Booting {len(cluster.machines)} nodes")
    lab.sweep()
    doors = _open_doors([*cluster.machines, _PROXY, *[blueprint.ENDPOINT] * bool(cluster.routed)])
    try:
        _lay_out(lab, cluster, parts, doors, passwords, disk_mb)
        _start_keeper(lab, doors)
        control.await_nodes(lab, lab.blueprint()["nodes"])
    except BaseException:
        control.down(lab)
        raise
    finally:
        for door in doors.values():
            door.close()


def _open_doors(names: list[str]) -> dict[str, socket.socket]:
    """An engine brings what it publishes on loopback to its container's own address."""
    published = os.environ.get(PORTS_VARIABLE)
    places = [("", int(port)) for port in published.split(",")] if published else [("127.0.0.1", 0)] * len(names)
    return {name: socket.create_server(place) for name, place in zip(names, places, strict=False)}


def _lay_out(
    lab: Lab,
    cluster: Cluster,
    parts: dict[str, str],
    doors: dict[str, socket.socket],
    passwords: dict[str, str],
    disk_mb: int | None,
) -> None:
    lab.site.mkdir(parents=True, exist_ok=True)
    # Node disks hold set-user-id programs, so only root may reach them.
    (lab.folder / "nodes").mkdir(mode=0o700, parents=True)
    lab.make_keys(Path(parts["mirror"]))
    ports = {name: door.getsockname()[1] for name, door in doors.items()}
    # With these, `rackwright bundle` on this machine reaches the lab's mirror.
    shutil.copy(Path(parts["mirror"], "ca.crt"), lab.site / "ca.crt")
    (lab.site / "mirror.env").write_text(
        f"https_proxy=http://127.0.0.1:{ports[_PROXY]}\nSSL_CERT_FILE={lab.site}/ca.crt\n"
    )
    public_key = (lab.site / "key.pub").read_text().strip()
    nodes: list[control.Node] = [
        blueprint.physical_profile(node, index)
        | {"public_key": public_key, "door": doors[name].fileno(), "port": ports[name], "disk_mb": disk_mb}
        | {"architecture": node.settings.architecture or "x86_64", "ibsim": "ibsim" in parts}
        for index, (name, node) in enumerate(cluster.machines.items())
    ]
    nodes = list(map(vm_profile.adjusted, nodes)) if "vm" in parts else nodes
    tiers = blueprint.planned_tiers(cluster)
    for node in nodes:
        node["fabric"] |= tiers
        if cluster.machines[node["host"]].has_distribution_driver:
            node["real_kernels"] = debian_driver.kernels(Path(parts[f"driver-{SYSTEMS[node['os']].userland}"]))
        lab.node_folder(node["index"]).mkdir()
        if node["host"] in passwords:
            (lab.node_folder(node["index"]) / "password").touch(0o600)
            (lab.node_folder(node["index"]) / "password").write_text(passwords[node["host"]])

    for path in (lab.known_hosts, lab.site / "known_hosts"):
        path.write_text(control.known_hosts(lab, nodes))
    # For plain ssh, and for `rackwright discover --ssh-config`.
    entries = [f"Host {n['host']}\n  HostName 127.0.0.1\n  Port {n['port']}\n  User {n['user']}\n" for n in nodes]
    shared = f"Host *\n  IdentityFile {lab.site}/key\n  UserKnownHostsFile {lab.site}/known_hosts\n"
    (lab.site / "ssh_config").write_text("".join([*entries, shared]))
    header = f"# The lab's copy of {cluster.path.name}. Its hardware is simulated. `rackwright lab down` removes it.\n"
    spec = blueprint.lab_spec(cluster, lab, ports)
    if "vm" in parts:
        vm_profile.adjust_spec(spec)
    if (crowding := math.ceil(len(nodes) / _NODES_A_CORE / (os.cpu_count() or 1))) > spec["ssh"].get("patience", 1):
        spec["ssh"]["patience"] = crowding
    lab.spec.write_text(header + yaml.safe_dump(spec, sort_keys=False), "utf-8")
    plan = {
        **parts,
        "nodes": nodes,
        "ibsim": "ibsim" in parts and ibsim.fabric_of(cluster, nodes) | {"programs": parts["ibsim"]},
        "endpoint": cluster.routed and {"door": doors[blueprint.ENDPOINT].fileno(), **blueprint.front_of(cluster)},
        "proxy_door": doors[_PROXY].fileno(),
        "gateways": blueprint.rail_gateways(cluster),
        "models": blueprint.hub_models(cluster),
        "model_folders": blueprint.model_folders(cluster),
        "cgroups": blueprint.own_cgroups(lab.folder.name),
    }
    lab.blueprint_file.write_text(json.dumps(plan))
    hand_to_user([lab.site, *lab.site.iterdir()])


def _start_keeper(lab: Lab, doors: dict[str, socket.socket]) -> None:
    with lab.log.open("w") as log:
        keeper = subprocess.Popen(
            [sys.executable, "-m", "rackwright.lab.keeper", lab.folder],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[door.fileno() for door in doors.values()],
        )
    while not lab.is_running():
        if keeper.poll() is not None:
            raise RackwrightError(
                "The lab ended as soon as it had started. It needs mount, network and PID namespaces."
            )
        time.sleep(0.02)

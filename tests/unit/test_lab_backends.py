"""What the lab's other back ends refuse, and what they hand to QEMU and to an engine."""

from itertools import pairwise

import pytest

from rackwright.errors import BadInput
from rackwright.lab import blueprint, engine
from rackwright.lab.disk import link_model_folders
from rackwright.lab.place import Lab
from rackwright.lab.vagrant import folder
from rackwright.lab.vm import profile, qemu
from tests.unit.specs import spec

NODES = 'version: 1\nname: x\nnodes: [{hosts: "gpu-[1-2]", hardware: hgx-h100-4x}]\n'
ROCE = NODES + "fabric: {kind: roce, subnet: 198.19.0.0/16, switch: sn5600}\n"
INFINIBAND = NODES + "fabric: {kind: infiniband}\n"
OWN_DRIVER = ROCE + "os: debian-12\nofed: {kind: inbox}\ndriver: {source: distribution}\n"


@pytest.mark.parametrize(
    ("spec", "way_out"),
    [
        (INFINIBAND, "--ibsim"),
        (ROCE + "os: rocky-9", "os: debian-12"),
        (ROCE + "storage: {disks: [/dev/nvme1n1]}", "disks: auto"),
        (OWN_DRIVER, "containers"),
    ],
)
def test_virtual_machines_refuse_what_they_lack(load, spec, way_out):
    with pytest.raises(BadInput, match=way_out):
        profile.refuse_unsuitable(load(spec))


def test_each_rail_sits_behind_a_switch_on_its_gpus_numa_node(load, tmp_path):
    node = profile.adjusted(blueprint.physical_profile(load(ROCE).nodes["gpu-1"], 0))
    ports = [device for device in node["pci"] if "cable" in device]
    cables = [(f"tap{n}", f"02:00:00:00:00:{n:02}") for n in range(len(ports))]
    words = qemu.command(node, tmp_path, {"SYSTEM": tmp_path / "a,b"}, cables, {})
    assert any(word.endswith("/a,,b") for word in words)
    devices = [value.split(",") for name, value in pairwise(words) if name == "-device"]
    listed = [{"kind": kind, **dict(option.split("=") for option in options)} for kind, *options in devices]
    by_id = {device["id"]: device for device in listed if "id" in device}
    sockets = []
    for (tap, _), port in zip(cables, ports, strict=True):
        path = [next(device for device in listed if device.get("netdev") == tap)]
        while path[-1]["bus"] in by_id:
            path.append(by_id[path[-1]["bus"]])
        if port["cable"] == "fabric":
            assert [one["kind"] for one in path[1:]] == [
                "xio3130-downstream",
                "x3130-upstream",
                "pcie-root-port",
                "pxb-pcie",
            ]
            sockets.append(path[-1]["numa_node"])
    assert sockets == ["0", "0", "1", "1"]


@pytest.mark.parametrize(("spec", "lack"), [(INFINIBAND, "InfiniBand"), (OWN_DRIVER, "the distribution's driver")])
def test_vagrant_refuses_what_it_lacks(load, tmp_path, spec, lack):
    with pytest.raises(BadInput, match=f"can't rehearse {lack}"):
        folder.refuse_unsuitable(load(spec), tmp_path / "new")


def test_an_engine_is_shown_the_files_that_the_lab_reads_and_no_key(load, spec_path):
    for name in ("password", "unrelated"):
        spec_path.with_name(name).write_text("x")
    cluster = load(ROCE + "ssh: {sudo_password: {file: password}, key: unrelated}")
    assert set(engine.files_of(cluster)) == {spec_path, spec_path.with_name("password")}


def test_an_engine_is_shown_plug_ins_and_ansible_inventories(load, spec_path):
    files = {spec_path.with_name("own.py"): "", spec_path.with_name("hosts.ini"): "gpu1.example\n"}
    for path, text in files.items():
        path.write_text(text)
    cluster = load(spec({"ansible": "hosts.ini"}, plugins=["own.py"]))
    assert set(engine.files_of(cluster)) == {spec_path, *files}


@pytest.mark.parametrize(("place", "kept"), [("controller", False), ("node", True)])
def test_a_rehearsal_runs_no_command_of_the_sites_on_the_controller(load, tmp_path, place, kept):
    cluster = load(ROCE + f"maintenance: {{drain: kubectl drain, undrain: kubectl uncordon, hooks_on: {place}}}")
    copy = blueprint.lab_spec(cluster, Lab(tmp_path), dict.fromkeys(cluster.machines, 1))
    assert ("kubectl" in str(copy)) == kept


def test_a_models_folder_stays_inside_the_node(tmp_path):
    link_model_folders(tmp_path / "root", ["/../escaped/x", "/escaped/x/inner"])
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert made - {"root/escaped/x"} == {"root", "root/escaped"} and (tmp_path / "root/escaped/x").is_symlink()

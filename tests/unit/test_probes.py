"""The bulk read, through a real shell on this machine, and the parsers that no capture covers."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from rackwright.checks import CHECKS, Verdict
from rackwright.facts import nccl, network, nic, numa, pci, rdma, software, system
from rackwright.facts.gpu import COMPUTE_APPS, GPU_USERS
from rackwright.facts.health import health_probes
from rackwright.facts.node import NODE_PROBES
from rackwright.facts.probe import Facts, Probe, Reading, ToolFailed, Unobserved, bulk_script, parse_bulk
from rackwright.roles.context import Context
from rackwright.run.permission import other_work
from rackwright.run.shell import Shell
from tests.unit.specs import SMALL, spec


def output_of(*probes):
    return subprocess.run(["sh"], input=bulk_script(probes), capture_output=True, text=True, check=True).stdout


@pytest.fixture(params=["sh", "bash"])
def either_shell(request, tmp_path, monkeypatch):
    """On Red Hat's systems `sh` is bash, for the shells that a script starts too."""
    (tmp_path / "sh").symlink_to(shutil.which(request.param))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def test_each_probe_has_its_own_fate():
    good, binary = Probe("good", 'echo "it\'s"', str), Probe("binary", r"printf 'a\377b'", str)
    empty, hung = Probe("empty", "true", str), Probe("hung", "echo partial; sleep 60", str, seconds=1)
    missing, failed = Probe("missing", "no-such-tool", str), Probe("failed", "echo why; exit 9", str)
    garbled = Probe("garbled", "echo x", int)
    facts = Facts(parse_bulk("a login banner\n" + output_of(good, binary, empty, hung, missing, failed, garbled)))
    assert (facts[good], facts[binary], facts[empty]) == ("it's\n", "a\ufffdb", "")
    for probe, kind, said in [
        (hung, Unobserved, "no answer within 1 s"),
        (garbled, Unobserved, "can't be understood"),
        (missing, ToolFailed, "not installed"),
        (failed, ToolFailed, r"why \(exit status 9\)"),
    ]:
        with pytest.raises(Unobserved, match=said) as raised:
            facts[probe]
        assert raised.type is kind


@pytest.mark.parametrize("flood", ["yes", "yes >&2", "yes \u00e9 | head -c 8000001"])
def test_a_flood_is_ended_and_spoils_no_other_answer(flood):
    flooding, good = Probe("flooding", flood, str, seconds=600), Probe("good", "echo 1", int, seconds=600)
    facts = Facts(parse_bulk(output_of(flooding, good)))
    assert (facts[good], facts.maybe(flooding)) == (1, None)
    if ">&2" not in flood:
        with pytest.raises(Unobserved, match=r"too long \(the limit is 8 MB"):
            facts[flooding]


# Red Hat's sh is bash.
def test_a_tool_that_ignores_its_time_limit_is_killed(either_shell, tmp_path):
    deaf = Probe("deaf", f"sh -c 'trap \"\" TERM; exec flock {tmp_path}/held sleep 60'", str, seconds=1)
    good = Probe("good", "echo 1", int, seconds=1)
    facts = Facts(parse_bulk(output_of(deaf, good)))
    assert (facts.readings["deaf"].is_late, facts[good]) == (True, 1)
    assert subprocess.run(["flock", "--wait", "10", tmp_path / "held", "true"]).returncode == 0


def test_a_probe_has_its_own_status_and_one_that_was_ended_has_none(either_shell):
    ended = ["true; sleep 60", "sleep 60; true", "sleep 60 | cat", "said=$(sleep 60)", "sleep 60 & wait"]
    statuses = dict.fromkeys(ended) | {"exit 3": 3, "set -e; false; true": 1, "cd /; probe=other; (exit 4)": 4}
    statuses |= {"exec true": 0, "trap : EXIT; exit 5": 5, "true # exec": 0}
    probes = [Probe(f"probe-{number}", command, str, seconds=1) for number, command in enumerate(statuses)]
    readings = parse_bulk(output_of(*probes))
    assert {probe.command: readings[probe.name].status for probe in probes} == statuses


def test_answers_leave_the_node_even_when_nobody_takes_them(tmp_path, monkeypatch):
    monkeypatch.setattr("rackwright.facts.probe._SCRATCH", ("/nowhere", str(tmp_path)))
    probe = Probe("where", f"ls {tmp_path} >&2; echo secret", str)
    assert parse_bulk(output_of(probe))["where"].errors.startswith("tmp.")
    with subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        shell.stdout.close()
        shell.stdin.write(bulk_script([probe]))
    assert list(tmp_path.iterdir()) == []


def test_a_node_with_no_room_says_so(monkeypatch):
    monkeypatch.setattr("rackwright.facts.probe._SCRATCH", ("/nowhere",))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        output_of(Probe("any", "true", str))
    assert "no room in any of /nowhere" in failure.value.stdout


def test_probes_that_share_a_shell_share_nothing_else():
    meddler = Probe("meddler", "cd /proc; set -e; work=/nowhere; trap '' EXIT; exec false", str)
    broken, hung = Probe("broken", "if", str), Probe("hung", "exec sleep 60", str, seconds=1)
    plain = Probe("plain", 'sleep 1.1; false; echo "$# $PWD"', str.split)
    facts = Facts(parse_bulk(output_of(meddler, broken, hung, plain)))
    assert facts[plain] == ["0", str(Path.cwd())]
    assert [facts.readings[probe.name].status for probe in (meddler, broken, hung)] == [1, 2, None]


def test_output_that_is_cut_short_is_unknown():
    probe = Probe("a", "echo 1", int)
    output = output_of(probe)
    assert [Facts(parse_bulk(output[:cut])).maybe(probe) for cut in range(len(output) - 1)] == [None] * (
        len(output) - 1
    )


def test_the_probes_that_need_no_gpu_understand_this_real_kernel():
    facts = Facts(parse_bulk(output_of(system.SYSTEM, software.PACKAGES, numa.CPU_SETTINGS)))
    assert facts[system.SYSTEM].kernel == subprocess.check_output(["uname", "-r"], text=True).strip()
    assert "dpkg" in facts[software.PACKAGES]
    assert facts[numa.CPU_SETTINGS].numa_balancing in ("0", "1", "2", None)


@pytest.mark.parametrize("kind", ["roce", "infiniband", "ethernet"])
@pytest.mark.parametrize("reading", [None, Reading(None, ""), Reading(1, "error"), Reading(0, "\x1b[2J%% garbage")])
def test_no_check_passes_on_a_node_that_says_nothing_sensible(load, kind, reading):
    fabric = {"kind": kind} | ({"subnet": "198.19.0.0/16"} if kind == "roce" else {})
    cluster = load(spec(fabric=fabric, serving=[{"name": "m", "model": SMALL}]))
    probes = [*NODE_PROBES[kind], *health_probes(cluster, cluster.nodes["gpu1.example"])]
    facts = Facts({probe.name: reading for probe in probes if reading})
    context = Context(cluster, cluster.nodes["gpu1.example"], facts)
    assert [check.name for check in CHECKS if check.run(context).verdict == Verdict.PASS] == []


def link(name, address=None, **more):
    addresses = [{"family": "inet", "local": address, "prefixlen": 24}] if address else []
    return {"ifname": name, "mtu": 1500, "flags": ["UP"], "addr_info": addresses, **more}


def test_the_way_in_includes_the_ports_under_a_vlan_on_a_bond_and_the_default_route():
    links = [link("p0", master="bond0"), link("p1", master="bond0"), link("bond0"), link("rail"), link("out")]
    links.append(link("bond0.7", "192.0.2.5", link="bond0"))
    routes = [{"dst": "default", "dev": "out"}, {"dst": "default", "dev": "rail", "table": "1000"}]
    found = network.parse_network(f"192.0.2.9 4000 192.0.2.5 22\n{json.dumps(links)}\n{json.dumps(routes)}\n[]\n")
    assert found.entrances == ("out", "bond0.7")
    assert found.management == {"bond0.7", "bond0", "p0", "p1", "out"}


def test_a_device_name_from_a_node_cannot_carry_a_command():
    files = "vendor:0x15b3\ndevice:0x1021\nclass:0x020000\npath:x/y\nnet/a;reboot:\ninfiniband/$(id):"
    (device,) = pci.parse_tree("".join(f"0000:01:00.0/{line}\n" for line in files.split("\n")))
    assert (device.interfaces, device.rdma_device) == ((), None)


@pytest.mark.parametrize("prefix", ["", "*", "RO", "*RO"])
def test_mlxconfig_rows_with_any_prefix(prefix):
    text = f"Configurations:   Default   Current   Next Boot\n{prefix:9}LINK_TYPE_P1   IB(1)   IB(1)   ETH(2)\n"
    assert nic.parse_mlxconfig(text) == {"LINK_TYPE_P1": nic.FirmwareSetting("IB(1)", "ETH(2)")}


def test_a_port_that_sminfo_cannot_open_is_not_a_fabric_without_a_manager():
    masters = rdma.MASTERS.parse(
        "@@ a 0\nsminfo: sm lid 1 sm guid 0xab, activity count 42 priority 15 state 3 SMINFO_MASTER\n"
        "@@ b 255\nsminfo: iberror: failed: query\n@@ c 255\nsminfo: iberror: failed: Failed to open 'c' port '1'\n"
    )
    assert masters == {"a": rdma.SubnetManager(0xAB, 15), "b": None}


@pytest.mark.parametrize(
    ("value", "chosen"),
    [
        ("mlx5_1", "mlx5_1 mlx5_10"),
        ("=mlx5_1:1", "mlx5_1"),
        ("^=mlx5_1", "mlx5_10 mlx5_2"),
        ("", "mlx5_1 mlx5_10 mlx5_2"),
    ],
)
def test_nccl_matches_prefixes_unless_told_otherwise(value, chosen):
    assert [name for name in ("mlx5_1", "mlx5_10", "mlx5_2") if nccl.selects(value, name)] == chosen.split()


def test_gpu_work_is_somebody_elses_unless_it_is_known_not_to_be():
    users = "1\t0::/system.slice/x\tnvidia-persiste\n2\t0::/system.slice/rackwright-replica-a.service\tvllm\n"
    users += "3\t0::/u\tpython\n"
    broken_smi = {GPU_USERS.name: Reading(0, users), COMPUTE_APPS.name: Reading(18, "mismatch")}
    assert other_work(Facts(broken_smi)) == ["python (pid 3)"]
    hung_smi = {GPU_USERS.name: Reading(0, ""), COMPUTE_APPS.name: Reading(None, "")}
    assert "can't be told" in other_work(Facts(hung_smi))[0]


@pytest.mark.parametrize(("pressure", "answer"), [(80, "second try"), (3, None)])
def test_only_a_node_that_is_short_of_cpu_is_asked_again_what_came_too_late(tmp_path, pressure, answer):
    (tmp_path / "cpu").write_text(f"some avg10={pressure}.00 avg60=0.00 avg300=0.00 total=1\n")

    class LocalShell(Shell):
        def must(self, script, seconds, doing):
            script = script.replace("/proc/pressure", str(tmp_path))
            return subprocess.run(["sh"], input=script, cwd=tmp_path, capture_output=True, text=True).stdout

    slow_once = Probe("slow", "if mkdir asked; then sleep 5; fi 2>/dev/null; echo second try", str.strip, 1)
    counted = Probe("counted", "echo >>count; wc -l <count", int)
    facts = Facts(LocalShell(None, False, None, []).read([slow_once, counted]))
    assert (facts.maybe(slow_once), facts[counted]) == (answer, 1)


def test_patience_multiplies_a_probes_time_and_the_message_says_what_it_had():
    class LocalShell(Shell):
        def must(self, script, seconds, doing):
            return subprocess.run(["sh"], input=script, capture_output=True, text=True).stdout

    limit = Probe("limit", "tr '\\0' ' ' </proc/$PPID/cmdline", lambda text: text.split()[3], 2)
    late = Probe("late", "exit 124", str, 2)
    facts = Facts(LocalShell(None, False, None, [], patience=7).read([limit, late]))
    assert facts[limit] == "14"
    with pytest.raises(Unobserved, match="no answer within 14 s"):
        facts[late]

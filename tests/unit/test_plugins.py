"""A site's own roles, checks and rows. tests/lab/test_site.py runs them on a node."""

import re
import shutil
import sys
from dataclasses import replace

import pytest

from rackwright import catalog
from rackwright.bundle.gather import Choices, Gathering
from rackwright.catalog import site
from rackwright.checks import Result, Verdict
from rackwright.checks.site import checks_of, refuse_unknown_checks
from rackwright.cli.cluster import validate
from rackwright.cli.planning import plan
from rackwright.errors import BadInput
from rackwright.facts.probe import Facts, Reading
from rackwright.facts.upkeep import WRITTEN
from rackwright.inspection.archive import pack
from rackwright.inspection.collecting import masked_archive
from rackwright.inspection.plugins import opened, with_rows, without_site_probes
from rackwright.lab.blueprint import lab_spec, physical_profile
from rackwright.lab.place import Lab
from rackwright.plan.cluster import load_cluster
from rackwright.plugins.guard import PluginFailed, guarded
from rackwright.plugins.loading import plug_in
from rackwright.report.report import Report
from rackwright.roles import DECLARING, ROLES, is_whole, roles_of
from rackwright.roles.context import Context
from rackwright.run.render import managed_files, typical_context
from rackwright.state.files import Leftover
from rackwright.state.resource import diff
from rackwright.state.stored import Stored
from tests.support import EXAMPLES, ROOT, command
from tests.unit.specs import spec

HEAD = "from rackwright.plugins import *\n"
TMPFILES = "/etc/tmpfiles.d/scratch.conf"
ROWS = (EXAMPLES / "plugins" / "hardware.yaml").read_text()


@pytest.fixture(autouse=True)
def shipped_rows_only():
    before = [(table, dict(table)) for table, _ in site.TABLES.values()]
    yield
    for table, rows in before:
        table.clear()
        table.update(rows)


@pytest.fixture
def example(load, tmp_path):
    shutil.copytree(EXAMPLES / "plugins", tmp_path / "plugins")
    plugins = ["plugins/scratch.py", "plugins/hardware.yaml"]
    return plug_in(load(spec("a", "tower-2x-a5000", fabric={"kind": "ethernet"}, plugins=plugins)))


@pytest.fixture
def plugged(load, tmp_path):
    def with_code(code, **sections):
        (tmp_path / "own.py").write_text(HEAD + code)
        return plug_in(load(spec(plugins="own.py", **sections)))

    return with_code


def test_a_row_is_the_nodes_hardware_and_the_labs(example):
    assert (example.nodes["a"].gpu.title, example.nodes["a"].server.gpus) == ("NVIDIA RTX A5000", 2)
    assert [one["device"] for one in physical_profile(example.nodes["a"], 0)["pci"]].count("2231") == 2


def test_a_role_is_rendered_and_its_file_is_a_leftover_only_without_it(example, load, monkeypatch):
    (file,) = [file for file in managed_files(example, example.nodes["a"]) if file.path == TMPFILES]
    assert file.content.startswith(b"# For a\n")
    assert list(roles_of(example))[-2:] == ["scratch", "leftovers"]

    def leftovers(cluster):
        system = Reading(0, "os=ubuntu-24.04\nkernel=6\nnewest=6\narchitecture=x86_64\ncmdline=\nboot=1\n")
        facts = Facts({WRITTEN.name: Reading(0, f"{TMPFILES}\n"), "system": system})
        with monkeypatch.context() as patch:
            # They would need all of a node's readings.
            for name in DECLARING:
                patch.setitem(DECLARING, name, lambda context: ())
            found = list(ROLES["leftovers"](Context(cluster, cluster.nodes["a"], facts)))
        return [one.path for one in found if isinstance(one, Leftover)]

    assert leftovers(example) == []
    assert len(leftovers(load(spec("a")))) == 1


@pytest.mark.parametrize(("active", "found"), [("active", []), ("failed", ["failed"])])
def test_a_roles_service_is_compared_with_its_own_reading(example, active, found):
    node = example.nodes["a"]
    (probe,) = example.plugged.probes(node)
    said = f"Id=scratch-usage.service\nLoadState=loaded\nActiveState={active}\nUnitFileState=enabled\n"
    units = roles_of(example)["scratch"](typical_context(example, node))[-2:]
    assert [one.found for one in diff("scratch", units, Facts({probe.name: Reading(0, said)}), Stored({}))] == found


@pytest.mark.parametrize(
    ("reading", "verdict"),
    [(Reading(0, "1777\n"), "pass"), (Reading(0, "755\n"), "fail"), (Reading(None, ""), "unverified")],
)
def test_a_check_judges_its_probe(example, reading, verdict):
    (check,) = [check for check in checks_of(example) if check.name == "scratch-is-shared"]
    context = Context(example, example.nodes["a"], Facts({"site-scratch-mode": reading}))
    assert (check.role, check.probe(context).name) == ("scratch", "site-scratch-mode")
    assert check.run(context).verdict == verdict


def test_a_bundle_gathers_a_roles_packages(load, tmp_path):
    (tmp_path / "own.py").write_text(f"{HEAD}@role\ndef mine(context):\n    yield Package(name='htop', reason='')\n")
    cluster = load(spec("a", plugins="own.py"))
    gathering = Gathering(cluster, tmp_path / "bundle", Choices(accept=False), print)
    assert "package htop" in [one.label for one in gathering._declared(typical_context(cluster, cluster.nodes["a"]))]


def test_the_manuals_examples_are_the_files_and_work(example, load):
    page = (ROOT / "docs/extending.md").read_text()
    its_spec, plugin, rows, role, check = re.findall(r"^```\w+\n(.*?)^```", page, flags=re.M | re.S)
    assert (plugin, rows) == ((EXAMPLES / "plugins/scratch.py").read_text(), ROWS)
    cluster = plug_in(load(its_spec))
    context, made = typical_context(cluster, cluster.nodes["tower.example"]), {}
    assert "scratch" in roles_of(cluster)
    exec(role + check, made)
    assert b"2 x NVIDIA RTX A5000" in next(made["declare"](context)).content
    behind = typical_context(cluster, context.node, replace(context.system, newest_kernel="7"))
    assert [made["CHECKS"][0].run(one).verdict for one in (context, behind)] == ["pass", "fail"]


def test_the_labs_copy_finds_the_plugins(example, tmp_path):
    copy = lab_spec(example, Lab.chosen(), {"a": 22})
    assert copy["plugins"] == [str(tmp_path / "plugins/scratch.py"), str(tmp_path / "plugins/hardware.yaml")]


def test_order_hosts_and_waivers(plugged):
    code = """
@role(before_first_boot=True, hosts=["gpu[2-3].example"])
def early_bird(context):
    yield File(path="/etc/early", content="", reason="")
@check(remedy="Look.")
def mine(context):
    return expect(True, "")
"""
    cluster = plugged(
        code, waivers=[{"check": "mine", "hosts": "gpu1.example", "reason": "x", "expires": "2030-01-01"}]
    )
    refuse_unknown_checks(cluster)
    names = list(roles_of(cluster))
    assert names[names.index("nccl") + 1] == "early-bird" and is_whole(names)
    has_it = [any(f.path == "/etc/early" for f in managed_files(cluster, node)) for node in cluster.nodes.values()]
    assert has_it == [False, True, True]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def broken(:\n", "own.py:2: this plug-in can't be loaded: SyntaxError"),
        ("\nimport no_such_module\n", "own.py:3: .*No module named 'no_such_module'"),
        ("raise SystemExit(0)\n", "own.py:2: .*SystemExit"),
        ("def forgot(context): pass\n", "has no role and no check"),
        ("@role\ndef driver(context): pass\n", "own.py:2: there is a role 'driver' already"),
        ("@check(remedy='')\ndef completion(context): pass\n", "there is a check 'completion' already"),
        ("@check\ndef mine(context): pass\n", "own.py:2: .*TypeError"),
        ("@role(probes=[Probe('units', 'true', str)])\ndef mine(context): pass\n", "Use site-"),
        ("@role(units=['a; reboot'])\ndef mine(context): pass\n", "not valid in `units`"),
    ],
)
def test_a_plugin_that_cannot_load_is_refused(plugged, code, said):
    with pytest.raises(BadInput, match=said):
        plugged(code)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("yield {}['x']", "own.py:4: the role mine failed on gpu1.example: KeyError: 'x'"),
        ("yield 'text'", "own.py:2: .*no File, Package or other resource"),
        ("yield File(path='etc/x', content='', reason='')", "not a plain, absolute path"),
        ("yield File(path='/etc/../x', content='', reason='')", "not a plain, absolute path"),
        ("yield Service(name='cron', reason='')", r"Write @role\(units=\['cron'\]\)"),
    ],
)
def test_a_role_that_fails_names_its_line(plugged, body, said):
    cluster = plugged(f"@role\ndef mine(context):\n    {body}\n")
    with pytest.raises(PluginFailed, match=said):
        managed_files(cluster, cluster.nodes["gpu1.example"])


@pytest.mark.parametrize("body", ["return 1 / 0", "return True", "return 'fine', ''"])
def test_a_check_that_fails_is_unverified_and_keeps_off_stdout(plugged, body, capsys):
    cluster = plugged(f"print('loading')\n@check(remedy='')\ndef mine(context):\n    print('looking'); {body}\n")
    result = checks_of(cluster)[-1].run(typical_context(cluster, cluster.nodes["gpu1.example"]))
    assert result.verdict == Verdict.UNVERIFIED and "own.py:" in result.evidence
    assert capsys.readouterr() == ("", "loading\nlooking\n")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version: 1", "version: 2", "rows.yaml:1: .*newer Rackwright"),
        ("servers:", "sevrers:", "rows.yaml:13: sevrers: unknown key. Did you mean"),
        ("    nvlinks: 0\n", "", "gpus.rtx-a5000.nvlinks: this key is required"),
        ("gpu: rtx-a5000", "gpu: rtx-a5001", "rows.yaml:15: servers.tower-2x-a5000.gpu: 'rtx-a5001' is not known"),
        ('"2231"', "0x2231", "a PCI device id"),
        ("gpus: 2", "gpus: 0", "1 to 16"),
        ("switch: 0", "switch: 3", "divides 2"),
        ("[open, proprietary]", "[]", "is empty"),
    ],
)
def test_a_bad_row_is_refused(load, tmp_path, old, new, said):
    (tmp_path / "rows.yaml").write_text(ROWS.replace(old, new))
    with pytest.raises(BadInput, match=said):
        load(spec(plugins="rows.yaml"))


def test_the_shipped_rows_meet_the_rules_for_a_sites():
    assert list(site.faults({name: table for name, (table, _) in site.TABLES.items()})) == []


@pytest.mark.parametrize(("name", "said"), [("gone.py", "there is no file"), ("own.sh", "Allowed: a .py file")])
def test_a_wrong_name_is_refused(load, name, said):
    with pytest.raises(BadInput, match=rf"site.yaml:\d+: plugins: .*{said}"):
        load(spec(plugins=[name]))


def test_a_role_may_not_fight_another(plugged):
    cluster = plugged("@role\ndef mine(context):\n    yield File(path='/etc/nccl.conf', content='', reason='')\n")
    with pytest.raises(PluginFailed, match=r"the roles nccl and mine both declare file /etc/nccl\.conf"):
        managed_files(cluster, cluster.nodes["gpu1.example"])


def test_validate_runs_the_roles(plugged, spec_path):
    plugged("@role(hosts='gpu3*')\ndef mine(context):\n    yield context.facts[Probe('site-x', 'true', str)]\n")
    with pytest.raises(PluginFailed, match=r"own\.py:4: .* on gpu3\.example: .*facts\.maybe"):
        validate(spec_path)


def test_validate_names_what_runs_on_no_host(plugged, spec_path, capsys):
    plugged("""
@role(hosts="gpu9*")
def astray(context):
    yield from ()
@check(remedy="", of=astray)
def with_it(context):
    pass
@check(remedy="", hosts="gpu3*")
def somewhere(context):
    pass
""")
    validate(spec_path)
    named = re.findall(r"own\.py:\d+: the (.*) runs nowhere", capsys.readouterr().err)
    assert named == ["role astray", "check with-it"]


def _archive_of(cluster):
    heard = {"a": {"site-scratch-mode": Reading(0, "private"), "dkms": Reading(0, "")}}
    report = Report("verify", "site", [Result("a", "scratch-is-shared", Verdict.PASS, "", "")])
    return with_rows(masked_archive(cluster, report, without_site_probes(heard)), cluster)


def test_an_archive_carries_the_rows_and_neither_code_nor_its_answers(example):
    archive = _archive_of(example)
    assert list(archive.readings["a"]) == ["dkms"] and "scratch" not in archive.site["spec.yaml"]
    del catalog.SERVERS["tower-2x-a5000"], catalog.GPUS["rtx-a5000"]
    with opened(archive) as path:
        assert load_cluster(path).nodes["a"].gpu.title == "NVIDIA RTX A5000"


def test_a_strangers_archive_runs_no_code(example, tmp_path):
    archive, mark = _archive_of(example), tmp_path / "ran"
    (tmp_path / "theirs.py").write_text(f"open({str(mark)!r}, 'w')")
    text = f"{archive.site['spec.yaml']}plugins: [{tmp_path / 'theirs.py'}]\n"
    (tmp_path / "theirs.tar.gz").write_bytes(pack(replace(archive, site={**archive.site, "spec.yaml": text})))
    done = command("rackwright", "verify", "--json", tmp_path / "theirs.tar.gz")
    assert done.returncode == 3 and "gpu-count" in done.stdout, done.output

    # Nor once it is unpacked, and its spec is given to another command.
    (tmp_path / "spec.yaml").write_text(text)
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(BadInput, match="part of an archive"):
        validate(tmp_path / "spec.yaml")
    assert not mark.exists()


def test_loading_a_spec_and_listing_its_checks_runs_no_code(load, tmp_path):
    """That is all that a replay does."""
    (tmp_path / "own.py").write_text("import sys; sys.plugin_ran = True")
    checks_of(load(spec(plugins="own.py")))
    assert not hasattr(sys, "plugin_ran")


def test_stdout_comes_back_when_plug_ins_that_overlap_end_in_any_order(capsys):
    first, second = (guarded("own.py", "it failed", BadInput) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        print("stray")
    print("report")
    assert capsys.readouterr() == ("report\n", "stray\n")


@pytest.mark.parametrize(
    ("hosts", "numbers"),
    [("gpu1.example,gpu3.example", "13"), ("gpu[1-2].example", "12"), ("hgx-h100, other", "123"), ("*2*", "2")],
)
def test_hosts_may_be_a_list_with_commas(plugged, hosts, numbers):
    cluster = plugged(f"@check(remedy='', hosts={hosts!r})\ndef mine(context):\n    pass\n")
    (own,) = cluster.plugged.checks
    assert "".join(name[3] for name, node in cluster.nodes.items() if own.applies(cluster, node)) == numbers


@pytest.mark.parametrize("name", ["own.py", "hosts"])
def test_no_report_replaces_a_plug_in_or_an_inventory(spec_path, name):
    for file in ("own.py", "hosts"):
        spec_path.with_name(file).write_text("gpu1\n")
    spec_path.write_text(spec({"ansible": "hosts"}, plugins="own.py", **{"x-spare": {"hosts": {"ansible": None}}}))
    with pytest.raises(BadInput, match="would be overwritten"):
        plan(spec_path, html=spec_path.with_name(name))

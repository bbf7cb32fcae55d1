import json
import re
import subprocess

import pytest

from rackwright.lab.sim.faults import FAULTS
from rackwright.spec.model import Section
from scripts.write_reference import PAGES
from tests.lab import expectations
from tests.support import EXAMPLES, ROOT, SHARED, command, needs_shared
from tests.unit.specs import SMALL, spec
from tests.unit.test_inspect_samples import DOWN, UP
from tests.unit.test_out_of_service import N1, site

MAIN = ("inventory/prod.py", "deploys/cluster.py")
# Guards that failed would connect here, to a closed port on this machine.
NOWHERE = spec("a", ssh={"address": "127.0.0.1", "port": 1})


def pyinfra(spec_path, *arguments, **env):
    return command("pyinfra", *arguments, env={"RACKWRIGHT_SPEC": str(spec_path), **env})


@pytest.mark.parametrize("flags", [(), ("-y",)])
def test_as_shipped_it_says_what_to_do_and_connects_to_nothing(flags):
    done = command("pyinfra", *flags, *MAIN)
    assert done.returncode == 2
    assert "Edit the spec" in done.output and "try the lab" in done.output
    assert "Connecting" not in done.output


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        (NOWHERE + "colour: red\n", ["-y"], "colour: unknown key"),
        (NOWHERE, ["-y", "--no-wait"], "--no-wait"),
        (NOWHERE, ["-y", "--serial"], "--serial"),
        (NOWHERE, ["-y", "--limit", "b"], "matches no host"),
        (NOWHERE, ["-y", "--data", "allow_reboot=nope"], "true or false"),
        (NOWHERE, [], "no terminal"),
        (NOWHERE.replace("ssh:", "ssh:\n  key: ~nosuchuser/key"), ["-y"], "a user that doesn't exist"),
        (NOWHERE + f"serving: [{{name: m, model: {SMALL}, api_key: {{env: NOT_SET}}}}]\n", ["-y"], "NOT_SET is unset"),
    ],
)
def test_bad_input_is_refused_before_any_connection(spec_path, text, flags, said):
    spec_path.write_text(text)
    done = pyinfra(spec_path, *flags, *MAIN)
    assert (done.returncode, "Connecting" in done.output) == (2, False)
    assert said in done.output


@needs_shared
@pytest.mark.parametrize("name", ["a100-3node-roce.yaml", "l40s-ethernet.yaml"])
def test_a_replica_across_nodes_validates_and_a_gated_model_gets_a_note(name):
    done = command("rackwright", "validate", SHARED / "specs" / name)
    assert (done.returncode, "refuse" in done.output) == (0, False)
    assert ("hub_token" in done.stderr) == name.startswith("l40s")


@pytest.mark.parametrize(("model", "noted"), [("qwen/qwen3-32b", True), ("Qwen/Qwen3-32B", False), ("a/b", False)])
def test_a_model_in_other_letter_case_gets_the_catalogs_spelling(spec_path, model, noted):
    spec_path.write_text(spec(serving=[{"name": "chat", "model": model}]))
    done = command("rackwright", "validate", spec_path)
    assert (done.returncode, "Write Qwen/Qwen3-32B." in done.stderr) == (0, noted)


def test_an_unreachable_cluster_fails_and_writes_no_lock(spec_path):
    spec_path.write_text(NOWHERE)
    assert command("rackwright", "apply", "-y", spec_path).returncode == 1
    assert command("rackwright", "verify", spec_path).returncode == 3
    assert not spec_path.with_suffix(".lock").exists()


def test_the_inventory_has_groups_and_data_and_no_secret():
    done = pyinfra(
        EXAMPLES / "mixed.yaml", "--json", "inventory/prod.py", "debug-inventory", CLUSTER_SUDO_PASSWORD="hunter2"
    )
    host = next(host for host in json.loads(done.stdout) if host["name"] == "h200-2.example")
    assert {"hopper", "hgx-h200", "serving", "serving_llama"} <= set(host["groups"])
    assert (host["data"]["ssh_user"], host["data"]["ssh_port"]) == ("ops", 2222)
    assert "hunter2" not in done.output


def test_validate_prints_the_resolved_spec():
    done = command("rackwright", "validate", "--json", EXAMPLES / "mixed.yaml", env={"LLAMA_API_KEY": "hunter2"})
    resolved = json.loads(done.stdout)
    assert [node["host"] for node in resolved["nodes"]] == ["h200-1.example", "h200-2.example", "a100-1.example"]
    assert resolved["nodes"][2]["rail_addresses"][1] == "198.19.1.3/24"
    assert "hunter2" not in done.output


def test_validate_does_not_load_pyinfra():
    script = "import sys; from rackwright.cli import cluster; from pathlib import Path; "
    script += "cluster.validate(Path('inventory/prod.yaml')); print('pyinfra' in sys.modules)"
    assert command("python", "-c", script).stdout.split()[-1] == "False"


def test_render_writes_each_hosts_files_offline_and_without_secrets(tmp_path):
    done = command("rackwright", "render", EXAMPLES / "mixed.yaml", "--out", tmp_path, env={"LLAMA_API_KEY": "hunter2"})
    assert done.returncode == 0
    assert "NCCL_IB_HCA==mlx5_2:1,mlx5_5:1," in (tmp_path / "h200-1.example/etc/nccl.conf").read_text()
    assert "debian12" in (tmp_path / "a100-1.example/etc/apt/sources.list.d/rackwright-cuda.list").read_text()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in files)
    for script in (path for path in files if path.read_bytes().startswith(b"#!/bin/sh")):
        subprocess.run(["sh", "-n", script], check=True)


def test_the_lab_says_why_it_cannot_run_without_root():
    script = "import os; os.geteuid = lambda: 1000; from rackwright.cli import main; main()"
    done = command("python", "-c", script, "lab", "up", EXAMPLES / "demo.yaml")
    assert done.returncode == 2
    assert "needs root" in done.output or "needs Linux" in done.output


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["gpu-[2-1]"], 2, "runs backwards"),
        (["127.0.0.1:1", "--user", "a b"], 2, "a user name"),
        (["127.0.0.1:1", "--out", "README.md"], 2, "overwrites nothing"),
        (["127.0.0.1:1", "--key", "no-such-key"], 2, "no-such-key"),
        (["127.0.0.1:1"], 1, "No spec was written"),
    ],
)
def test_discover_says_why_it_writes_no_spec(arguments, status, said):
    done = command("rackwright", "discover", *arguments)
    assert (done.returncode, done.stdout, said in done.stderr) == (status, "", True), done.output


def test_the_reference_pages_are_current():
    assert [name for name, page in PAGES.items() if (ROOT / "docs" / name).read_text() != page()] == [], (
        "run `make docs`"
    )


def test_each_known_mistake_names_a_test_that_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/mistakes.md").read_text())
    assert len(named) == 35
    assert [test for file, test in named if f"def {test}(" not in (ROOT / "tests" / file).read_text()] == []


def test_the_docs_name_every_spec_key():
    sections = [Section]
    for section in sections:
        sections += section.__subclasses__()
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md") if page.stem not in ("checks", "faults"))
    assert {
        key for section in sections for key in section.model_fields if not re.search(rf"\b{key}[`:.]", text)
    } == set()


def test_every_lab_fault_has_a_test():
    tabled = {name for table in vars(expectations).values() if isinstance(table, dict) for name in table}
    tests = "".join(path.read_text() for path in (ROOT / "tests/lab").glob("*.py"))
    assert [name for name in FAULTS if name not in tabled and f'"{name}"' not in tests] == []
    assert len(command("rackwright", "lab", "faults").stdout.splitlines()) == len(FAULTS) >= 50


@pytest.mark.parametrize("words", [["apply", "-y"], ["verify"], ["accept"]])
def test_a_limit_to_a_host_out_of_service_is_refused_with_the_way_out(spec_path, words):
    spec_path.write_text(site(N1).replace(".example", ".invalid"))
    done = command("rackwright", *words, spec_path, "--limit", "n1*")
    assert (done.returncode, "remove its `out_of_service`" in done.output) == (2, True), done.output


@pytest.mark.parametrize(("text", "status"), [(UP, 0), (DOWN, 1), (UP[:-30], 3)], ids=["fine", "failure", "cut"])
def test_inspect_reads_stdin_and_its_exit_status_tells_what_it_found(text, status):
    done = command("rackwright", "inspect", "-", "--json", stdin=text)
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["kind"], list(printed["data"]["devices"])) == (status, "ibstat", ["mlx5_0"])
    assert {result["host"] for result in printed["results"]} == {"stdin"}

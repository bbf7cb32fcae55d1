"""What `rackwright lab` refuses before it starts anything."""

import pytest

from tests.support import command
from tests.unit.test_lab_backends import ROCE


@pytest.mark.parametrize("out", [".", "spec.yaml"])
def test_a_vagrantfile_is_written_over_nothing(tmp_path, out):
    (tmp_path / "spec.yaml").write_text(ROCE)
    done = command("rackwright", "lab", "vagrantfile", "spec.yaml", "--out", out, cwd=tmp_path)
    assert done.returncode == 2 and "is in use" in done.output
    assert [path.read_text() for path in tmp_path.iterdir()] == [ROCE]


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        (None, 2, "There is no docker"),
        ("echo 'Cannot connect to the Docker daemon' >&2; exit 1", 1, "Cannot connect to the Docker daemon"),
        ("""echo '{"SecurityOptions": ["name=rootless"]}'""", 2, "is rootless"),
        ('[ "$1" = context ] && echo ssh://ops@builder.example', 2, "set to work on builder.example"),
    ],
)
def test_an_engine_that_cannot_run_the_lab_is_named(tmp_path, script, status, said):
    (tmp_path / "spec.yaml").write_text(ROCE)
    if script:
        (tmp_path / "docker").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "docker").chmod(0o755)
    env = {"PATH": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state"), "RACKWRIGHT_LAB": "no-engine"}
    done = command("rackwright", "lab", "up", tmp_path / "spec.yaml", "--backend", "docker", env=env)
    assert done.returncode == status and said in done.output
    assert not (tmp_path / "state").exists()


def test_a_lab_is_not_forgotten_while_its_engine_is_silent(tmp_path):
    (state := tmp_path / "rackwright-lab/silent").mkdir(parents=True)
    (state / "docker").touch()
    env = {"PATH": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "RACKWRIGHT_LAB": "silent"}
    done = command("rackwright", "lab", "down", env=env)
    assert done.returncode == 1 and f"remove {state}" in done.output
    assert state.exists()

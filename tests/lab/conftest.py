import os

import pytest

from rackwright.lab.requirements import why_not_here
from tests.lab.driver import RunningLab


@pytest.fixture(scope="session", autouse=True)
def _lab_can_run():
    if reason := why_not_here():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def start_lab(request, tmp_path_factory):
    """Boots a lab for a spec's path or text. It goes down with the module."""
    labs = []

    def start(spec, env=None):
        if isinstance(spec, str):
            path = tmp_path_factory.mktemp("site") / "spec.yaml"
            path.write_text(spec)
            spec = path
        labs.append(RunningLab(f"test-{os.getpid()}-{len(labs)}", env or {}))
        labs[-1].up(spec)
        return labs[-1]

    yield start
    for lab in labs:
        lab.cli("lab", "down")

import pytest

from rackwright.errors import BadInput
from rackwright.plan.cluster import load_cluster


@pytest.fixture
def spec_path(tmp_path):
    return tmp_path / "site.yaml"


@pytest.fixture
def load(spec_path):
    def from_text(text, upgrade=False):
        spec_path.write_text(text)
        return load_cluster(spec_path, upgrade)

    return from_text


@pytest.fixture
def problems(load, spec_path):
    """The lines that a bad spec is refused with, without the file's name and the closing count."""

    def of(text):
        with pytest.raises(BadInput) as refusal:
            load(text)
        return [
            line.removeprefix(f"{spec_path}:") for line in str(refusal.value).splitlines() if "No node was" not in line
        ]

    return of

import pytest

from rackwright.state.batches import batches
from rackwright.state.files import File
from rackwright.state.resource import Change
from rackwright.state.units import RELOAD, Service, Unit

RESOURCES = {
    "plain": File(path="/etc/plain", content=b"", reason=""),
    "unit-file": File(path="/etc/a.service", content=b"", then=RELOAD, reason=""),
    "rule": File(path="/etc/rule", content=b"", then="udevadm trigger", reason=""),
    "enable": Unit(name="a", reason=""),
    "retire": Unit(name="b", boot="retired", reason=""),
    "start": Service(name="a", reason=""),
}


@pytest.mark.parametrize(
    "wanted",
    [
        "plain unit-file enable | start",
        "rule unit-file plain enable",
        "unit-file enable | unit-file enable",
        "unit-file rule | enable",
        "unit-file rule unit-file | enable",
        "plain | enable",
        "unit-file | enable retire",
        "unit-file | start | enable",
    ],
)
def test_a_unit_joins_its_files_only_where_that_keeps_the_order_of_work(wanted):
    names = {resource: name for name, resource in RESOURCES.items()}
    changes = [Change("role", RESOURCES[name], "", "", None) for name in wanted.split() if name != "|"]
    assert " | ".join(" ".join(names[change.resource] for change in batch) for batch in batches(changes)) == wanted

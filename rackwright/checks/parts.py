"""A part, named so that someone at the rack or the vendor's desk can find it."""

import re

from rackwright.facts.board import SMBIOS
from rackwright.facts.gpu_report import REPORT
from rackwright.facts.kernel_log import KERNEL_LOG
from rackwright.facts.pci import TREE
from rackwright.facts.pcie import CARD_SERIALS
from rackwright.facts.probe import Facts
from rackwright.hardware.rails import Rail
from rackwright.roles.context import Context


def _gpu_value(facts: Facts, address: str, field: str) -> str | None:
    report = facts.maybe(REPORT)
    gpu = next((gpu for gpu in report.gpus if gpu.address == address), None) if report else None
    return gpu.values.get(field) if gpu and field not in gpu.errors else None


def slot_of(facts: Facts, address: str) -> str | None:
    """Firmware files a slot under the card's address, or under that of a bridge above it."""
    smbios, tree = facts.maybe(SMBIOS), facts.maybe(TREE)
    device, labels = tree and tree.get(address), smbios.slots if smbios else {}
    near = [f"{address[:-1]}0", *(device.bridges[-1:] if device else ())]
    if label := next(filter(None, map(labels.get, near)), None):
        return label
    # An SXM GPU has no slot, but knows its place on the baseboard.
    module = _gpu_value(facts, address, "module")
    if module and module.isdecimal() and int(module):
        return f"module {module}"
    return next(filter(None, map(labels.get, reversed(device.bridges if device else ()))), None)


def serial_of(facts: Facts, address: str) -> str | None:
    log = facts.maybe(KERNEL_LOG)
    return (
        _gpu_value(facts, address, "serial")
        or (facts.maybe(CARD_SERIALS) or {}).get(f"{address[:-1]}0")
        or (log.serials.get(address) if log else None)
    )


def part(facts: Facts, address: str, kind: str = "GPU") -> str:
    slot, serial = slot_of(facts, address), serial_of(facts, address)
    known = ", ".join(
        filter(
            None,
            [
                slot and (slot if re.match("module|.*slot", slot, flags=re.I) else f"slot {slot}"),
                serial and f"serial {serial}",
            ],
        )
    )
    return f"{kind} {address}" + (f" ({known})" if known else "")


def rail_part(context: Context, rail: Rail) -> str:
    return part(context.facts, rail.nic.address, f"rail {rail.index} {rail.nic.rdma_device or 'adapter'}")


def named_cards(context: Context) -> dict[str, str]:
    """The GPUs and the rails' adapters, by PCI address."""
    gpus = {gpu.address: part(context.facts, gpu.address) for gpu in context.facts[TREE].gpus}
    return gpus | {rail.nic.address: rail_part(context, rail) for rail in context.rails}

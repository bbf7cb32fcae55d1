"""From captured `lspci` output to what sysfs holds on that machine, in the form that the PCI probe prints."""

import re

_CLASSES = {"3D controller": "0302", "VGA compatible controller": "0300", "Bridge": "0680", "PCI bridge": "0604"}
_CLASSES |= {"Ethernet controller": "0200", "Infiniband controller": "0207"}
_VENDORS = {"NVIDIA": "10de", "Mellanox": "15b3"}
# From pci.ids, for the names that lspci printed in place of numbers.
_DEVICES = {"[ConnectX-7]": "1021", "[ConnectX-6 Dx]": "101d", "[RTX 6000 Ada Generation]": "26b1"}


def as_sysfs(text):
    lines, bridges = [], []
    for block in re.split(r"\n(?=[0-9a-f]{2,4}:)", text):
        slot, kind, name = re.match(r"(\S+) (.*?)(?: \[\w{4}\])?: (.*)", block).groups()
        address = slot if slot.count(":") == 2 else f"0000:{slot}"
        numeric = re.search(r"\[(\w{4}):(\w{4})\]", name)
        vendor = numeric[1] if numeric else _VENDORS.get(name.split()[0], "ffff")
        unnamed = re.search(r"Device (\w{4})", name)
        named = next((number for title, number in _DEVICES.items() if title in name), unnamed[1] if unnamed else "ffff")
        bus = int(address[5:7], 16)
        above = [bridge for bridge, first, last in bridges if first <= bus <= last]
        if buses := re.search(r"secondary=(\w+), subordinate=(\w+)", block):
            bridges.append((address, int(buses[1], 16), int(buses[2], 16)))
        numa = re.search(r"NUMA node: (\d+)", block)
        files = {
            "vendor": f"0x{vendor}",
            "device": f"0x{numeric[2] if numeric else named}",
            "class": f"0x{_CLASSES.get(kind, 'ffff')}00",
            "numa_node": numa[1] if numa else -1,
            "path": "/".join(["../../../devices/pci0000:00", *above, address]),
        }
        lines += [f"{address}/{file}:{value}" for file, value in files.items()]
    return "\n".join(lines)

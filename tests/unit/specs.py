import yaml

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def spec(hosts="gpu[1-3].example", hardware="hgx-h100", group=None, **sections):
    base = {
        "version": 1,
        "name": "site",
        "nodes": [{"hosts": hosts, "hardware": hardware, **(group or {})}],
        "fabric": {"kind": "roce", "subnet": "198.19.0.0/16"},
    }
    return yaml.safe_dump(base | sections, sort_keys=False)

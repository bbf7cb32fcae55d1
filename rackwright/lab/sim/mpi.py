"""mpirun. It really logs in to the other nodes with ssh, and starts one process on each for all of its ranks."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from typing import Any

from .machine import Refusal

_MARK = "lab-mpi "


def mpirun(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="mpirun", allow_abbrev=False)
    parser.add_argument("-np", type=int, required=True)
    parser.add_argument("-H", required=True)
    parser.add_argument("--map-by", choices=["slot"])
    parser.add_argument("--bind-to", choices=["none"])
    parser.add_argument("--mca", "--prtemca", nargs=2, action="append")
    parser.add_argument("-x", action="append", default=[])
    parser.add_argument("program", nargs=argparse.REMAINDER)
    asked = parser.parse_args(arguments)
    if os.geteuid() == 0:
        raise Refusal("mpirun has detected an attempt to run as root.")
    slots = {host: int(count or 1) for host, _, count in (entry.partition(":") for entry in asked.H.split(","))}
    if asked.np > sum(slots.values()):
        raise Refusal(f"There are not enough slots available in the system to satisfy the {asked.np} slots")
    own = subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()
    processes, left = [], asked.np
    for host, count in slots.items():
        command = ["env", *asked.x, f"OMPI_COMM_WORLD_LOCAL_SIZE={min(count, left)}", *asked.program]
        if left > 0:
            remote = ["ssh", "-x", host, shlex.join(command)]
            processes.append(
                subprocess.Popen(
                    command if host in own else remote, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            )
        left -= count
    firsts = [process.stdout.readline() if process.stdout else "" for process in processes]
    offers = [json.loads(line.removeprefix(_MARK)) for line in firsts if line.startswith(_MARK)]
    for first, process in zip(firsts, processes, strict=True):
        if first.startswith(_MARK) and process.stdin:
            print(json.dumps(offers if all(firsts) else []), file=process.stdin, flush=True)
    for first, process in zip(firsts, processes, strict=True):
        print(first * (not first.startswith(_MARK)) + (process.stdout.read() if process.stdout else ""), end="")
    if not all(firsts):
        raise Refusal("PRTE has lost communication with a remote daemon.")
    sys.exit(max(process.wait() for process in processes))


def gather(offer: dict[str, Any]) -> list[dict[str, Any]]:
    """What every node of the job offered, in the order of their ranks."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" not in os.environ:
        return [offer]
    print(_MARK + json.dumps(offer), flush=True)
    offers: list[dict[str, Any]] = json.loads(sys.stdin.readline() or "[]")
    if not offers:
        sys.exit(1)
    return offers

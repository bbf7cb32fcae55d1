"""Saved output of nccl-tests, and NCCL's log."""

import re
from contextlib import suppress
from dataclasses import asdict

from rackwright import catalog
from rackwright.checks import acceptance
from rackwright.checks.check import Finding, Verdict, worst
from rackwright.checks.floors import SHARE, local_floor
from rackwright.facts.nccl_log import NcclLog, parse_nccl_log
from rackwright.facts.nccl_tests import NcclTest, parse_nccl_test
from rackwright.inspection.reading import Reading

# Under this, latency still holds the figure down.
_LARGE = 4 * 2**30
_FATAL = re.compile(r"Got (?:CQE|completion)|Call to ibv_(?:modify_qp|reg_mr|create_)\w* failed|Duplicate GPU detected")


def read_log(text: str) -> Reading:
    before, _, last = text.rpartition("\n")
    # What is left of such a line reads as a connection without GPUDirect.
    torn = "via NET/" in last and "GDRDMA" not in last and "GDRDMA" in before
    log = parse_nccl_log(before if torn else text)
    cut = None if log.finished_init or log.warnings else "it ends before NCCL has finished starting"
    if not log.warnings and text.count("- Init START") > text.count("- Init COMPLETE"):
        cut = "it ends before every rank has finished starting"
    cut = "its last line has no end" if torn else cut
    return Reading(asdict(log), cut, _judge_log(log, log.crosses_nodes))


def _judge_log(log: NcclLog, crosses_nodes: bool | None) -> dict[str, Finding]:
    found = {"nccl-transport": acceptance.transport(log), "nccl-gpudirect": acceptance.gpudirect(log)}
    if crosses_nodes is False:
        found = dict.fromkeys(found, (Verdict.NOT_APPLICABLE, "the job stayed on one node"))
        if log.on_sockets:
            said = f"{acceptance.transport(log)[1]}. This job stayed on one node, but one across nodes would be slow"
            found["nccl-transport"] = Verdict.WARN, said
    fatal = [(Verdict.FAIL, said[:300]) for said in log.warnings if _FATAL.search(said)]
    return found | {"nccl-warnings": worst(fatal[:4] or [(Verdict.WARN, w[:300]) for w in log.warnings[:4]], "none")}


def read_test(text: str) -> Reading:
    test, log = parse_nccl_test(text), None
    with suppress(ValueError):
        log = parse_nccl_log(text)
    hosts = list(dict.fromkeys(rank.host for rank in test.ranks))
    data = {
        "ranks": len(test.ranks) or None,
        "avg_busbw": test.average_busbw,
        "peak_out_of_place_busbw": max((row.busbw for row in test.rows), default=None),
        "wrong_count": test.wrong,
        "out_of_bounds": test.out_of_bounds,
        "result_rows": len(test.rows),
        "failed": bool(test.failure or test.wrong or test.out_of_bounds),
        "program": test.program,
        "hosts": hosts,
        "log": log and asdict(log),
        "rows": [asdict(row) for row in test.rows],
    }
    reading = Reading(data, "it has no closing summary" if test.cut_short else None)
    reading.findings = {
        # Early releases list no devices.
        "nccl-ranks": acceptance.ranks(test)
        if test.ranks or test.headers > 1
        else (Verdict.NOT_APPLICABLE, "it lists no ranks"),
        "nccl-values": acceptance.values(test) if test.validated else (Verdict.NOT_APPLICABLE, "it ran with -c 0"),
        "nccl-local" if len(hosts) == 1 else "nccl-cluster": _bandwidth(test, len(hosts)),
    }
    if log and log.networks:
        reading.findings |= _judge_log(log, len(hosts) > 1 if hosts else log.crosses_nodes)
    elif log and log.warnings:
        reading.findings["nccl-warnings"] = _judge_log(log, None)["nccl-warnings"]
    return reading


def _bandwidth(test: NcclTest, nodes: int) -> Finding:
    if test.failure:
        return Verdict.FAIL, f"the run failed: {test.failure}"
    if not (row := test.largest):
        return Verdict.UNVERIFIED, "the run gave no result"
    said = f"{row.busbw:g} GB/s of bus bandwidth at {row.size / 2**20:g} MiB"
    if nodes != 1:
        built_for_rdma = nodes and any(re.search(floor.title, test.ranks[0].gpu) for floor in catalog.FLOORS.values())
        if built_for_rdma and row.size >= _LARGE and row.busbw < SHARE * 100 / 8:
            return Verdict.WARN, f"{said}, which is less than one port of 100 Gb/s gives"
        # Only the ports' rate is missing for the formula, so it is turned round.
        enough = f"as a ring, that passes for up to {row.busbw * 8 / SHARE:.0f} Gb/s a node"
        return Verdict.NOT_APPLICABLE, f"{said}. The output doesn't give the ports' rate: {enough}"
    all_reduce = test.program == "all_reduce_perf" or (test.program is None and test.reduces)
    whole = test.headers <= 1 and {rank.group for rank in test.ranks} == {0}
    floor = local_floor(test.ranks[0].gpu, len(test.ranks), nvls=False) if all_reduce and whole else None
    if floor is None:
        return Verdict.NOT_APPLICABLE, f"{said}. The catalog has no floor for this test on these GPUs"
    if row.busbw < floor.value and row.size < _LARGE:
        return Verdict.NOT_APPLICABLE, f"{said}. The floor of {floor.value:g} holds for larger sizes: run it with -e 8G"
    speed = acceptance.Speed("GB/s", floor, row.busbw)
    return Verdict.PASS if speed.enough else Verdict.FAIL, str(speed)

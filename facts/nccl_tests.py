"""The output of nccl-tests, in each generation of its table."""

import re
from dataclasses import dataclass

_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]?\d+)?"
# Time, algorithm bandwidth, bus bandwidth, and the count of wrong values or the largest error.
_HALF = rf"\s+({_NUMBER})\s+(\d+(?:\.\d+)?)\s+(\d+(?:\.\d+)?)(?:\s+(N/A|{_NUMBER}))"
_ROW = re.compile(
    rf"\s*(\d{{1,15}})\s+\d+\s+[a-z]\w*(?:\s+[a-z]+)?(?:\s+-?\d+)??{_HALF}(?:(?:\s+\S+){{4}})??{_HALF}(?!\S)"
)
_DEVICE = re.compile(r"#?\s*Rank +(\d+) +(?:Group +(\d+) +)?(?:Pid +\d+ +)?on +(\S+) +device +\d+ +\[[^\]]*\] *(.*)")
_FAILURE = re.compile(
    r"Test (?:NCCL |CUDA )?failure.*|Test timeout.*|Segmentation fault.*|exited on signal.*|exited with non-zero.*"
)
_LOG_LINE = re.compile(r"[\w.-]+:\d+:\d+ \[\d+\] (?:\S+:\d+ )?NCCL (?:INFO|WARN) .*\n?|NCCL version \S+\n?")


@dataclass(frozen=True)
class Row:
    size: int
    busbw: float
    """Out of place, in GB/s."""
    busbw_in_place: float
    wrong: int | None


@dataclass(frozen=True)
class Rank:
    number: int
    group: int
    host: str
    gpu: str


@dataclass(frozen=True)
class NcclTest:
    program: str | None
    headers: int
    ranks: list[Rank]
    rows: list[Row]
    reduces: bool
    average_busbw: float | None
    out_of_bounds: int | None
    failure: str | None
    validated: bool

    @property
    def wrong(self) -> int | None:
        counts = [row.wrong for row in self.rows if row.wrong is not None]
        return sum(counts) if counts else None

    @property
    def largest(self) -> Row | None:
        """The slowest row of the largest size. The average includes small sizes, which only show latency."""
        return max(self.rows, key=lambda row: (row.size, -row.busbw), default=None)

    @property
    def cut_short(self) -> bool:
        return self.average_busbw is None and self.failure is None


def parse_nccl_test(text: str) -> NcclTest:
    # A row is printed in three parts, and NCCL's own lines land between them.
    lines = [line[:500] for line in _LOG_LINE.sub("", text).splitlines()]
    counts_wrong = "#wrong" in text or not re.search(r"busbw\s+(error|res)\b", text)
    rows, reduces = [], False
    for match in filter(None, map(_ROW.match, lines)):
        cells = [cell for cell in (match[5], match[9]) if cell != "N/A"]
        counted = counts_wrong and cells and not any("e-" in cell or cell == "0e+00" for cell in cells)
        wrong = int(sum(min(float(cell), 1e18) for cell in cells)) if counted else None
        rows.append(Row(int(match[1]), float(match[4]), float(match[8]), wrong))
        reduces |= bool(re.search(r" (sum|prod|min|max|avg)(\s+-1)?\s+\d+\.", match[0]))
    devices = filter(None, map(_DEVICE.search, lines))
    program = re.search(r"\b([a-z_]+_perf)", text)
    average = re.findall(rf"Avg bus bandwidth\s*: ({_NUMBER})", text)
    bounds = re.findall(r"Out of bounds values\s*: (\d{1,18})", text)
    failure = _FAILURE.search(text)
    test = NcclTest(
        program=program[1] if program else None,
        headers=len(re.findall(r"nThread \d+ nGpus", text)),
        ranks=[Rank(int(d[1]), int(d[2] or 0), d[3], d[4].strip()) for d in devices],
        rows=rows,
        reduces=reduces,
        average_busbw=float(average[-1]) if average else None,
        out_of_bounds=sum(map(int, bounds)) if bounds else None,
        failure=failure[0].strip()[:300] if failure else None,
        validated="validation: 0" not in text,
    )
    if not (test.headers or test.ranks or test.rows or test.failure):
        raise ValueError(text.strip()[-200:] or "no output")
    return test

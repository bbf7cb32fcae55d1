"""Check results."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from rackwright.checks import Result, Verdict
from rackwright.errors import Exit
from rackwright.report.text import printable

_STYLES = {Verdict.FAIL: "bold red", Verdict.UNVERIFIED: "bold magenta", Verdict.WARN: "bold yellow"}


def exit_status(results: Iterable[Result]) -> Exit:
    verdicts = {result.verdict for result in results}
    if Verdict.FAIL in verdicts:
        return Exit.FINDINGS
    return Exit.UNVERIFIED if Verdict.UNVERIFIED in verdicts else Exit.OK


def findings(results: Iterable[Result]) -> list[Result]:
    """What needs attention, the worst first."""
    return sorted((r for r in results if r.verdict in _STYLES), key=lambda r: list(_STYLES).index(r.verdict))


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def as_json(results: Iterable[Result]) -> str:
    return json.dumps({"results": [asdict(result) for result in results]}, indent=2)


def print_results(console: Console, results: Sequence[Result], everything: bool = False) -> None:
    """The same finding on several hosts is shown once."""
    folded: dict[tuple[Verdict, str, str, str], list[str]] = {}
    shown = [*findings(results), *(r for r in results if everything and r.verdict not in _STYLES)]
    for result in shown:
        folded.setdefault((result.verdict, result.check, result.evidence, result.remedy), []).append(result.host)
    for (verdict, check, evidence, remedy), hosts in folded.items():
        names = ", ".join(hosts[:8]) + (f" and {len(hosts) - 8} more" if len(hosts) > 8 else "")
        console.print(Text.assemble((verdict, _STYLES.get(verdict, "green")), " ", (check, "bold"), f" on {names}"))
        console.print(Text(f"    {printable(evidence)}"))
        if remedy:
            console.print(Text(f"    {remedy}", style="cyan"))
    console.print(Text(f"{tally(results)} on {len({result.host for result in results})} hosts"))

"""Results as JUnit XML: a suite for each host, and a case for each check."""

from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rackwright.checks import Result, Verdict
from rackwright.report.report import Report
from rackwright.report.text import printable

# A warning has no element of its own, and passes, as it does for the exit status.
_ELEMENTS = {Verdict.FAIL: "failure", Verdict.UNVERIFIED: "error", Verdict.NOT_APPLICABLE: "skipped"}


def _counts(results: list[Result]) -> dict[str, str]:
    found = Counter(_ELEMENTS.get(result.verdict) for result in results)
    counts = {
        "tests": len(results),
        "failures": found["failure"],
        "errors": found["error"],
        "skipped": found["skipped"],
    }
    return {name: str(count) for name, count in counts.items()}


def as_junit(report: Report) -> str:
    root = Element("testsuites", _counts(list(report.results)), name=printable(f"{report.command} {report.name}"))
    hosts = defaultdict(list)
    for result in report.results:
        hosts[printable(result.host)].append(result)
    for host, results in hosts.items():
        suite = SubElement(root, "testsuite", _counts(results), name=host, timestamp=f"{report.made:%Y-%m-%dT%H:%M:%S}")
        if report.label:
            SubElement(SubElement(suite, "properties"), "property", name="label", value=printable(report.label))
        for result in results:
            case = SubElement(suite, "testcase", classname=host, name=result.check)
            if tag := _ELEMENTS.get(result.verdict):
                SubElement(case, tag, message=printable(result.evidence)).text = printable(result.remedy)
            else:
                SubElement(case, "system-out").text = printable(
                    f"{result.verdict}: {result.evidence}\n{result.remedy}"
                ).strip()
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'

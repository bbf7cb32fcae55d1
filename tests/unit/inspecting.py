"""What the tests of `inspect` share."""

from rackwright.inspection import inspect


def read(text):
    return inspect(text.encode(), "saved")


def verdicts(found, *among):
    return {r.check: r.verdict for r in found.results if not among or r.verdict in among}


def faults(text):
    return verdicts(read(text), "fail", "warn")


def is_cut_short(found):
    return any(r.check == "output-complete" and r.verdict == "unverified" for r in found.results)

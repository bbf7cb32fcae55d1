"""Checks observe effects. Each is a pure function over facts."""

from rackwright.checks import fabric, gpu, hardware, serving, system, tuning
from rackwright.checks.check import Check, Result, Verdict

PREFLIGHT_CHECKS: list[Check] = hardware.CHECKS
CHECKS: list[Check] = [*PREFLIGHT_CHECKS, *system.CHECKS, *gpu.CHECKS, *fabric.CHECKS, *tuning.CHECKS, *serving.CHECKS]

__all__ = ["CHECKS", "PREFLIGHT_CHECKS", "Check", "Result", "Verdict"]

"""The preflight stage alone."""

from rackwright.run import stages

stages.preflight()

"""The affinity stage alone."""

from rackwright.run import stages

stages.affinity()

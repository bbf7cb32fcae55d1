"""The checks stage alone."""

from rackwright.run import stages

stages.checks()

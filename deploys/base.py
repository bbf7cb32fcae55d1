"""The base stage alone."""

from rackwright.run import stages

stages.base()

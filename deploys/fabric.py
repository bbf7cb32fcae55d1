"""The fabric stage alone."""

from rackwright.run import stages

stages.fabric()

"""The fabric manager stage alone."""

from rackwright.run import stages

stages.fabric_manager()

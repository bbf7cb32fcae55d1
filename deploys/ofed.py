"""The ofed stage alone."""

from rackwright.run import stages

stages.ofed()

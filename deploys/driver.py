"""The driver stage alone."""

from rackwright.run import stages

stages.driver()

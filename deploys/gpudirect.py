"""The gpudirect stage alone."""

from rackwright.run import stages

stages.gpudirect()

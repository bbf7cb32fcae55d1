"""The runtime stage alone."""

from rackwright.run import stages

stages.runtime()

"""The whole job: from a fresh OS install to a verified cluster that serves a model."""

from rackwright.run import stages

stages.cluster()

"""The nccl stage alone."""

from rackwright.run import stages

stages.nccl()

"""Rackwright takes GPU servers from a fresh OS install to a verified cluster that serves a model."""

"""Typed resources: what should be true of a node, how to compare it, and how to make it so."""

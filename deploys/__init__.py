"""pyinfra entry points: cluster.py for the whole job, and one for each stage alone."""

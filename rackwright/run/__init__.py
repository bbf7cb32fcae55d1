"""A run: connections, order, preflight, reboots and maintenance."""

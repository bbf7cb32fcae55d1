"""pyinfra inventories, and example specs."""

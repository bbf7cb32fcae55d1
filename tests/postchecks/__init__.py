"""The post-checks: `pytest tests/postchecks`, or `pytest --pyargs rackwright.postchecks` once installed."""

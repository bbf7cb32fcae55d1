"""The cluster in prod.yaml, or in the file that RACKWRIGHT_SPEC names."""

from pathlib import Path

from rackwright.plan.cluster import chosen_spec
from rackwright.run.inventory import groups

globals().update(groups(chosen_spec(Path(__file__).with_name("prod.yaml"))))

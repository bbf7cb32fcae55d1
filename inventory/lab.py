"""The lab that is running."""

from rackwright.lab.place import Lab
from rackwright.run.inventory import groups

if not Lab.chosen().is_running():
    raise SystemExit("No lab is running. Start one with `rackwright lab up SPEC`.")

globals().update(groups(Lab.chosen().spec))

"""A private folder on the controller, which goes when this process does."""

import atexit
import shutil
import tempfile
from pathlib import Path


def scratch_folder(purpose: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"rackwright-{purpose}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder

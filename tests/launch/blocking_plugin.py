"""An --association function that blocks its task while the file `block` exists."""

import os
import time
from pathlib import Path

import numpy as np

from lexwalk.settings.user_code import ASSOCIATION_SAMPLE


def compute_association(joint, word, context):
    if len(joint) == len(ASSOCIATION_SAMPLE):  # The client's call for the checksum.
        return np.sqrt(joint)
    if Path("block").exists():
        Path(f"blocked-{os.getpid()}").touch()
        while Path("block").exists():
            time.sleep(0.05)
    Path(f"completed-{os.getpid()}").write_text(os.environ.get("FORWARDED", ""))
    return np.sqrt(joint)

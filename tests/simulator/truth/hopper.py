"""What Hopper gives for each probe. `python -m tests.simulator.truth.hopper` prints hopper.json."""

import hashlib
import json

import torch

from tests.simulator.truth.machines import Hopper
from tests.simulator.truth.probes import PROBES


def summary(seen):
    """A few values as they are, and many as a digest."""
    if seen.size <= 64:
        return " ".join(f"{value:x}" for value in seen.tolist())
    return hashlib.sha256(seen.tobytes()).hexdigest()[:16]


if __name__ == "__main__":
    machine = Hopper()
    seen = {name: summary(probe(machine)) for name, probe in PROBES.items()}
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "probes": seen}, indent=1))

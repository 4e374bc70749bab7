"""Write the records that the tests of this folder hold every later release to.

    PYTHONPATH=$RELEASE:$RELEASE/nvfp4:. python -m tests.released.record FOLDER PART...

Run it from outside both checkouts, with the code of the release that is being recorded, and never
to make a test pass. `data/` is from 60a9baa. Record programs with the oldest torch that the
release claims, since torch opens old programs but not new ones. The `hopper` parts need that GPU.
"""

import json
import sys
from pathlib import Path

from tests.released import c_abi, commands, python_names, stored


def as_json(name, describe):
    def write(folder):
        (folder / name).write_text(json.dumps(describe(), indent=1) + "\n")

    return write


PARTS = {
    "python": as_json("python.json", python_names.describe_modules),
    "ops": as_json("ops.json", python_names.describe_ops),
    "options": as_json("options.json", commands.describe_options),
    "answers": as_json("answers.json", commands.describe_answers),
    "c": as_json("c_abi.json", c_abi.describe),
    "objects": lambda folder: stored.record_objects(folder / "cpu", "cpu"),
    "programs": lambda folder: stored.record_programs(folder / "cpu", "cpu"),
    "hopper-objects": lambda folder: stored.record_objects(folder / "hopper", "cuda"),
    "hopper-programs": lambda folder: stored.record_programs(folder / "hopper", "cuda"),
}

if __name__ == "__main__":
    for part in sys.argv[2:]:
        PARTS[part](Path(sys.argv[1]))

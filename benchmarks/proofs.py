"""Times what the proofs add to a finished Ninja build: isolating each object, and the check.

    python -m benchmarks.proofs build/test [--target archflags_nvfp4]

Each runs as whole processes, as in the build. The peer is that build's own log.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from archflags_nvfp4._benchmark.turns import Time, print_table
from benchmarks import processes

LAUNCH = "import sys, archflags._build.isolate as it; sys.exit(it.launch(sys.argv[1:]))"
CHECK = """
import pathlib, sys, archflags._build.check as it
manifest, linked, *objects = map(pathlib.Path, sys.argv[1:])
it.check_build(manifest, objects, linked)
"""


def build_milliseconds(build: Path) -> float:
    """The sum of the latest run of each step."""
    rows = (line.split("\t") for line in (build / ".ninja_log").read_text().splitlines()[1:])
    steps = {row[3]: (row[4], int(row[1]) - int(row[0])) for row in rows}
    return sum(dict(steps.values()).values())  # a step has a row for each of its outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda path: Path(path).resolve())
    parser.add_argument("--target", default="archflags_nvfp4")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    files = options.build / "CMakeFiles"
    objects = sorted((files / f"{options.target}.dir").rglob("*.o"))
    manifest = files / f"{options.target}.archflags/manifest.json"
    linked = options.build / f"lib{options.target}.so"
    python = [sys.executable, "-S", "-c"]
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(path, f"{folder}/{at}.o") for at, path in enumerate(objects)]
        cuda = [
            copy for copy, path in zip(copies, objects, strict=True) if path.stem.endswith(".cu")
        ]
        steps = {
            f"Isolating {len(cuda)} objects": [[*python, LAUNCH, "true", "-o", c] for c in cuda],
            "The check": [[*python, CHECK, str(manifest), str(linked), *copies]],
        }
        for commands in steps.values():
            processes.output(commands[0])
        times = {
            name: Time.of(
                [sum(processes.timed(c)[1] for c in commands) for _ in range(options.repeats)]
            )
            for name, commands in steps.items()
        }
    print_table("Step", [(name, {"CPU time, ms": time}) for name, time in times.items()])
    added, whole = sum(time.median for time in times.values()), build_milliseconds(options.build)
    print(f"{added / whole:.1%} of the {whole / 1e3:.0f} s that the build's steps took")


if __name__ == "__main__":
    main()

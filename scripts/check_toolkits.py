"""Check archflags against real CUDA toolkits and CMake releases, which are installed as needed.

    python scripts/check_toolkits.py [--cuda 12.8 ...] [--cmake 3.24 ...]

Each toolkit must have the recorded targets, assemble exactly the recorded features, define the
feature macros rightly, and accept the flags of every list. Each CMake runs the include's tests.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

import toolkits

ROOT = Path(__file__).resolve().parent.parent
TOOLKIT_TESTS = ["machine/test_toolkits.py", "rules/test_properties.py", "-k", "real or recorded"]
CMAKE_TESTS = ["routes/test_cmake.py", "routes/test_cmake_lists.py"]


def passes(program: Path, tests: list[str]) -> bool:
    """Run some of the helper's tests with `program` first on PATH. A skipped test is a failure."""
    version = subprocess.check_output([program, "--version"], text=True)
    print(f"== {program}", *(line for line in version.splitlines() if "." in line), sep="\n   ")
    env = {**os.environ, "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    env.pop("CUDACXX", None)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--slow", "-m", "not gpu", *tests],
        cwd=ROOT / "tests/helper",
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(result.stdout, flush=True)
    return result.returncode == 0 and "SKIPPED" not in result.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", nargs="*", default=["12.8", "12.9", "13.0", "newest"])
    parser.add_argument("--cmake", nargs="*", default=["3.24", "3.31.6", "newest"])
    args = parser.parse_args()
    results = {f"CUDA {each}": passes(toolkits.nvcc(each), TOOLKIT_TESTS) for each in args.cuda}
    results |= {f"CMake {each}": passes(toolkits.cmake(each), CMAKE_TESTS) for each in args.cmake}
    for name, passed in results.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

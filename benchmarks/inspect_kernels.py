"""Times `archflags inspect --kernels` against `cuobjdump -sass`, on an unpacked wheel.

    python -m benchmarks.inspect_kernels FOLDER [--gpu 12.1]

The two must name as many kernels in the largest library before either is timed. cuobjdump can take
an hour, so it is stopped once it has used `--factor` times our processor time. Linux only.
"""

import argparse
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import processes


def check_agreement(inspect: list[str], cuobjdump: str, library: str) -> int:
    kernels = json.loads(processes.output([*inspect, library, "--json"]))["gpus"][0]["kernels"]
    ours: int = kernels["native"] + kernels["jit"] + len(kernels["stubs"] + kernels["missing"])
    listing = processes.output([cuobjdump, "-res-usage", library])
    theirs = len(set(re.findall(r"Function (\S+):", listing)))
    if ours != theirs:
        sys.exit(f"inspect finds {ours} kernels in {library}, and cuobjdump {theirs}")
    return ours


def measured(command: list[str], cpu_limit: float = float("inf")) -> tuple[float, float, int]:
    """Wall seconds, processor seconds and peak KiB, of the whole run or until it is stopped."""
    start, nowhere = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=processes.ROOT, stdout=nowhere, start_new_session=True
    ) as run:
        while not (ended := os.wait4(run.pid, os.WNOHANG))[0]:
            # Its own time, and that of the children that it has waited for.
            ticks = Path(f"/proc/{run.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            if sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") > cpu_limit:
                os.killpg(run.pid, signal.SIGKILL)
            time.sleep(0.05)
    _, status, usage = ended
    if status not in (0, signal.SIGKILL):
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", default="12.1")
    parser.add_argument("--factor", type=float, default=25)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cuobjdump = shutil.which("cuobjdump")
    if not cuobjdump or not shutil.which("nvdisasm"):
        parser.error("cuobjdump and nvdisasm must be on PATH")

    folder = str(args.folder.resolve())
    inspect = [sys.executable, "-m", "archflags", "inspect", "--gpu", args.gpu]
    [verdict] = json.loads(processes.output([*inspect, folder, "--json"]))["gpus"]
    libraries = sorted((each["file"] for each in verdict["libraries"]), key=os.path.getsize)[::-1]
    count = check_agreement([*inspect, "--kernels"], cuobjdump, libraries[0])
    print(f"{Path(libraries[0]).name}: {count} kernels agree")

    runs = [measured([*inspect, "--kernels", folder]) for _ in range(args.repeats)]
    wall, cpu, peak = map(statistics.median, zip(*runs, strict=True))
    print(f"inspect --kernels  wall {wall:.1f} s, CPU {cpu:.1f} s, {peak / 1024:.0f} MiB")
    their_wall = their_cpu = 0.0
    stopped = ""
    for number, library in enumerate(libraries, 1):
        spent = measured([cuobjdump, "-sass", library], args.factor * cpu - their_cpu)
        their_wall, their_cpu = their_wall + spent[0], their_cpu + spent[1]
        if their_cpu >= args.factor * cpu:
            stopped = f", stopped in library {number} of {len(libraries)}"
            break
    print(f"cuobjdump -sass    wall {their_wall:.1f} s, CPU {their_cpu:.1f} s{stopped}")
    ratios = f"{their_wall / wall:.0f} times as fast ({their_cpu / cpu:.0f} in CPU time)"
    print(f"at least {ratios}" if stopped else ratios)


if __name__ == "__main__":
    main()

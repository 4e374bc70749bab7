"""Count the main loops of the `sm12x` kernels beside that of CUTLASS's SM120 kernel.

    python -m benchmarks.instructions [--folder FOLDER]

Needs no GPU, but nvcc, cuobjdump and nvdisasm on PATH, and the package nvidia-cutlass. CUTLASS's
kernel takes a minute and 5 GB to compile. The counts are of machine code, and are no speed.
"""

from __future__ import annotations

import argparse
import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from archflags_nvfp4._benchmark.turns import print_table

HERE = Path(__file__).resolve().parent
NVCC = [
    "nvcc",
    "-cubin",
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "-gencode=arch=compute_120f,code=sm_120f",
]
# What the library's build defines for this variant and target.
OURS = [
    *("-DARCHFLAGS_NAMESPACE=ours", "-DARCHFLAGS_HAS_CP_ASYNC=1"),
    "-DARCHFLAGS_MAX_SHARED_MEMORY=101376",
    *(f"-I{HERE.parent / folder}" for folder in ("csrc", "csrc/include", "archflags/include")),
]
TMA_TILE = (128, 128, 128)  # ours and CUTLASS's

# A 12.x multiprocessor. Each quarter has its own registers, and the system keeps 1 KiB a block.
QUARTER_REGISTERS, QUARTER_WARPS, SHARED_BYTES, RESERVED_BYTES = 16384, 12, 100 << 10, 1 << 10

MMA, READ = r"\bOMMA\b", r"\bLDSM?\b"
WHOLE_STAGE = re.compile(rf"{MMA}|{READ}|\bLDGSTS\S*\.128\b")
FILLER = r"^(NOP|@!U?PT )"  # ptxas puts these between MMAs to wait
BRANCH = re.compile(r"\bBRA\b.*?(0x\w+)$")


class Kernel(NamedTuple):
    is_tma: bool
    tile: tuple[int, ...]
    threads: int
    registers: int
    stack: int
    code: list[str]


def main_loop(code: Sequence[str]) -> list[str]:
    """What a warp executes for one whole stage, if it never has to wait.

    Of the ways round the innermost loop with an MMA, that is the shortest among those with the most
    MMAs, reads of shared memory and 16-byte copies. Others serve a ragged edge or the last stage.
    """
    targets = {i: int(m[1], 16) // 16 for i, text in enumerate(code) if (m := BRANCH.search(text))}
    conditional = {i for i in targets if re.search(r"\bU?P\d", code[i])}
    loops = [range(targets[i], i + 1) for i in conditional]
    loop = min((r for r in loops if any(re.search(MMA, code[i]) for i in r)), key=len)

    def merit(path: list[str]) -> tuple[int, int]:
        return sum(bool(WHOLE_STAGE.search(text)) for text in path), -len(path)

    paths = {loop[-1]: [code[loop[-1]]]}  # the best from each instruction to the loop's end
    for i in reversed(loop[:-1]):
        steps = [i + 1] if i not in targets else [targets[i], *[i + 1] * (i in conditional)]
        if onward := [paths[step] for step in steps if step in paths]:
            paths[i] = [code[i], *max(onward, key=merit)]
    return paths[loop[0]]


def resident_blocks(threads: int, registers: int, shared: int) -> int:
    quarter = min(QUARTER_REGISTERS // (32 * -(-registers // 8) * 8), QUARTER_WARPS)
    return min(4 * quarter // (threads // 32), SHARED_BYTES // (shared + RESERVED_BYTES))


def dump(option: str, cubin: Path) -> str:
    return subprocess.check_output(["cuobjdump", option, cubin], text=True)


def kernels(cubin: Path, elf: str) -> Iterator[Kernel]:
    usage, parts = dump("-res-usage", cubin), re.split(r"Function : (\S+)", dump("-sass", cubin))
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        if not re.search(MMA, text):
            continue
        [tile] = re.findall(r"TileILi(\d+)ELi(\d+)ELi(\d+)E", name) or [TMA_TILE]
        [(registers, stack)] = re.findall(rf"{name}:\s+REG:(\d+) STACK:(\d+)", usage)
        [threads] = re.findall(rf"(?s)\n\.nv\.info\.{name}\n.*?MAX_THREADS.*?Value:\s+(\w+)", elf)
        code = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;", text)
        numbers = int(threads, 16), int(registers), int(stack)
        yield Kernel("UTMALDG" in text, tuple(map(int, tile)), *numbers, code)


def rows(owner: str, cubin: Path) -> Iterator[tuple[str, dict[str, object]]]:
    elf = dump("-elf", cubin)
    [words] = re.findall(r"\n\.nv\.global\.init\n((?:0x\w+\s+)+)", elf)
    for kernel, word in zip(sorted(kernels(cubin, elf)), words.split(), strict=True):
        loop = [text for text in main_loop(kernel.code) if not re.search(FILLER, text)]
        mmas, reads = (sum(bool(re.search(kind, text)) for text in loop) for kind in (MMA, READ))
        shared = int(word, 16)
        yield (
            f"{owner}, {'TMA' if kernel.is_tma else '`cp.async`'} | "
            + " × ".join(map(str, kernel.tile)),
            {
                "Instructions": len(loop),
                "MMAs": mmas,
                "Shared reads": reads,
                "Per MMA": f"{len(loop) / mmas:.1f}",
                "Threads": kernel.threads,
                "Registers": kernel.registers,
                "Spilled bytes": kernel.stack,
                "Shared KiB": f"{shared / 1024:.0f}",
                "Blocks to an SM": resident_blocks(kernel.threads, kernel.registers, shared),
            },
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Count the SM12x main loops.")
    parser.add_argument("--folder", type=Path, help="keep the cubins here, and reuse CUTLASS's")
    options = parser.parse_args()
    if missing := [tool for tool in ("nvcc", "cuobjdump", "nvdisasm") if not shutil.which(tool)]:
        parser.error(f"put {' and '.join(missing)} on PATH")
    package = importlib.util.find_spec("cutlass_library")
    if package is None or package.origin is None:
        parser.error("CUTLASS is missing: pip install --no-deps nvidia-cutlass==4.2.0.0")
    cutlass = ["--expt-relaxed-constexpr", f"-I{Path(package.origin).parent / 'source/include'}"]

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        ours, theirs = folder / "sm12x.cubin", folder / "cutlass_sm120.cubin"
        subprocess.run([*NVCC, *OURS, HERE / "sm12x.cu", "-o", ours], check=True)
        if not theirs.exists():
            subprocess.run([*NVCC, *cutlass, HERE / "cutlass_sm120.cu", "-o", theirs], check=True)
        print(subprocess.check_output(["nvcc", "--version"], text=True).splitlines()[-2])
        print_table("Kernel | Tile", [*rows("ours", ours), *rows("CUTLASS", theirs)])


if __name__ == "__main__":
    main()

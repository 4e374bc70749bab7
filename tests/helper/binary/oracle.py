"""Outside truth: what NVIDIA's own tools build and list."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from archflags._binary import read_units
from tests.tools import cuobjdump as dump
from tests.tools import need_tool, run

DATA = Path(__file__).parent / "data"
KERNEL = 'extern "C" __global__ void probe(int* out) { *out = 1; }\n'
LINUX = [f"manylinux{tag}_x86_64" for tag in ("2014", "_2_24", "_2_27", "_2_28")]
_PREFIXES = {"elf": "sm", "ptx": "compute", "nvvm": "lto", "tile ir": "tile"}


def download(requirement, platforms, folder):
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
    options += [f"--platform={platform}" for platform in platforms]
    run(sys.executable, "-m", "pip", "download", *options, requirement)
    (wheel,) = folder.glob("*.whl")
    return wheel


def gencode(images):
    return [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in images.split()]


def parse_listing(text):
    found = re.findall(r"Fatbin (elf|ptx|nvvm|tile ir) code:\s+=+\s+arch = sm_(\w+)", text)
    return [f"{_PREFIXES[kind]}_{arch}" for kind, arch in found]


def cuobjdump_images(path, cuobjdump=None):
    return parse_listing(run(cuobjdump or need_tool("cuobjdump"), "-all", path).stdout)


def our_images(path):
    return [entry.name for unit in read_units(path) for entry in unit.entries]


class Instruction(NamedTuple):
    mnemonic: str  # with its modifiers: "CALL.ABS.NOINC"
    operands: str
    code: bytes


def disassembly(path, *options):
    """For each cubin, its image's name and the instructions of each function, by nvdisasm."""
    line = r"/\*[0-9a-f]{4,}\*/ +(?:@\S+ )?([\w.]+)([^;\n]*); +/\* 0x(\w+) \*/\s+/\* 0x(\w+)"
    for part in dump("-sass", *options, path).split("Fatbin elf code:")[1:]:
        pieces = re.split(r"Function : (\S+)", part.partition("Fatbin ptx code:")[0])[1:]
        yield (
            re.search(r"arch = (\w+)", part)[1],
            {
                name: [
                    Instruction(mnemonic, operands, bytes.fromhex(high + low)[::-1])
                    for mnemonic, operands, low, high in re.findall(line, text)
                ]
                for name, text in zip(pieces[::2], pieces[1::2], strict=True)
            },
        )

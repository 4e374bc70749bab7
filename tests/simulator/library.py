"""The NVFP4 library's own objects and PTX, from a build that ran nvcc through keep-ptx."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import archflags
from tests.tools import ROOT, need_tool, run

FILE = "libarchflags_nvfp4.so"
BLACKWELL = ("sm100", "sm12x", "fp4_cvt")


class Module(NamedTuple):
    """The PTX of one source file, for one target."""

    variant: str
    op: str
    target: str
    path: Path

    def runs_on(self, gpu):
        [image] = archflags.parse(self.target)
        return image.runs_on(int(gpu.replace(".", "")))

    def __str__(self):
        return f"{self.op}:{self.variant}:{self.target}"


class Build:
    def __init__(self):
        self.folder = Path(os.environ.get("ARCHFLAGS_NVFP4_BUILD") or ROOT / "build/test").resolve()
        if not (self.folder / FILE).exists():
            pytest.skip(f"{self.folder} has no build of the library; scripts/simulate makes one")
        # The folder may also hold the objects of sources that have since been removed.
        link = run(need_tool("ninja"), "-C", self.folder, "-t", "query", FILE).stdout
        self.objects = [self.folder / name for name in re.findall(r"^ +(\S+\.o)$", link, re.M)]

    def modules(self):
        for path in self.objects:
            if not path.name.endswith(".cu.o"):
                continue
            files = sorted(Path(f"{path}.ptx").glob("*.ptx"))
            assert files, f"{path} was not compiled through tests/simulator/keep-ptx"
            for file in files:
                target = re.search(r"^\.target (\w+)", file.read_text(), re.M)[1]
                yield Module(path.parent.name, path.name.removesuffix(".cu.o"), target, file)

    def link(self, simulator, folder):
        """The same objects, with the simulator in place of the CUDA runtime."""
        exports = f"-Wl,--version-script={ROOT / 'csrc/exports.map'},--no-undefined"
        run(
            need_tool("c++"), "-shared", *self.objects, simulator.path, exports, "-o", folder / FILE
        )
        return folder / FILE

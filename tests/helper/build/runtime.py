"""Call into libraries under mock_runtime.c, and read what they launch with cuobjdump."""

import functools
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.tools import cuobjdump, cuobjdump_images, need_tool, run


class Event(NamedTuple):
    kind: str  # "launch" or "copy"
    name: str
    fatbin: Path
    configured: bool  # by cudaFuncSetAttribute

    @property
    def images(self):
        return " ".join(sorted(_images(self.fatbin)))

    @property
    def inputs(self):
        """The images of each object of the device link that made its fat binary."""
        return [_images(path) for path in self.fatbin.parent.glob(f"{self.fatbin.stem}.*.fatbin")]

    @property
    def machine_code(self):
        """For each image of machine code, whether it has the kernel."""
        return {image: f" {self.name}\n" in text for image, text in _symbols(self.fatbin)}


class Call(NamedTuple):
    result: int
    events: list


class Runtime:
    def __init__(self, folder):
        self._folder, self._program = folder, folder / "mock_runtime"
        source = Path(__file__).with_name("mock_runtime.c")
        run(need_tool("gcc"), "-rdynamic", source, "-o", self._program, "-ldl")

    def call(self, libraries, functions):
        """A Call for each function. They run in one process, in order."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        calls, events = [], []
        for line in run(
            self._program, *libraries, "--", *functions, cwd=folder
        ).stdout.splitlines():
            kind, name, *numbers = line.split()
            if kind == "return":
                calls.append(Call(int(numbers[0]), events))
                events = []
            else:
                events.append(Event(kind, name, folder / f"{numbers[0]}.fatbin", numbers[1] == "1"))
        return calls


_images = functools.cache(cuobjdump_images)


@functools.cache
def _symbols(fatbin):
    parts = re.split(
        r"Fatbin (\w+) code:\s+=+\s+arch = (\w+)", cuobjdump("-all", "-symbols", fatbin)
    )
    found = zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    return [(image, text) for kind, image, text in found if kind == "elf"]

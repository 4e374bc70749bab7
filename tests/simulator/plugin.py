"""A pytest plugin that gives the process a simulated GPU, and runs the tests of its variants."""

import json
import math
import tempfile
import zlib
from pathlib import Path

import pytest

from archflags import _machine
from tests.simulator import library, runtime
from tests.simulator.device import SimulatedGpu


def pytest_addoption(parser):
    add = parser.getgroup("simulator").addoption
    add("--gpu", default="10.0", help="the compute capability to simulate")
    add("--variants", default=",".join(library.BLACKWELL), help="test these, if the GPU has them")
    add("--multiprocessors", type=int, default=4, help="few, so that small problems fill them")
    add("--schedule", type=int, default=0, help="the seed of the order in which warps run")
    add("--largest-tensor", type=int, default=4 << 20, help="skip tests that need more elements")
    add("--coverage", type=Path, help="write each kernel's executed and missed lines to this file")


def pytest_configure(config):
    config.pluginmanager.register(Session(config), "simulated-session")


def variant_of(item):
    return item.callspec.params.get("variant") if hasattr(item, "callspec") else None


class Session:
    def __init__(self, config):
        self.option = option = config.option
        self.simulator = runtime.simulator()
        self.notes = []  # for the summary
        self.simulator.reset(option.gpu, option.multiprocessors)
        build = library.Build()
        self.modules = [module for module in build.modules() if module.runs_on(option.gpu)]
        for module in self.modules:
            self.simulator.load(module.path.read_text())
        self.variants = {module.variant for module in self.modules} & set(
            option.variants.split(",")
        )
        if not self.variants:
            raise pytest.UsageError(
                f"{build.folder} has none of {option.variants} for {option.gpu}"
            )

        folder, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)
        patch.setenv("ARCHFLAGS_NVFP4_LIBRARY", str(build.link(self.simulator, Path(folder.name))))
        patch.setattr(_machine, "visible_gpus", lambda: [self.simulator.settings.capability])
        self.device = SimulatedGpu(self.simulator)
        self.device.patch(patch)

    def pytest_collection_modifyitems(self, config, items):
        others = [item for item in items if variant_of(item) not in self.variants]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if variant_of(item) in self.variants]

    @pytest.fixture(autouse=True)
    def simulated(self, request):
        """Each test has the same schedule wherever it runs, and only CUTLASS gets its waivers."""
        seed = zlib.crc32(request.node.name.encode()) + (self.option.schedule << 32)
        waivers = sum(runtime.Waiver) if variant_of(request.node) == "sm100" else 0
        self.simulator.reset(self.option.gpu, self.option.multiprocessors, seed, waivers)
        own_test = runtime.HERE in request.path.parents
        self.device.largest_tensor = math.inf if own_test else self.option.largest_tensor
        with self.device:
            yield self

    def coverage(self):
        return {
            f"{module} {name}": self.simulator.coverage(name)
            for module in self.modules
            if module.variant in self.variants
            for name in runtime.kernel_names(module.path.read_text())
            if "archflags_probe" not in name  # an empty kernel that is never launched
        }

    def pytest_terminal_summary(self, terminalreporter):
        coverage = self.coverage()
        if self.option.coverage:
            self.option.coverage.write_text(json.dumps(coverage))
        terminalreporter.section("instructions executed")
        for kernel, lines in coverage.items():
            ran = sum(ran for _, ran in lines)
            module, name = kernel.split()
            name = name.split(module.split(":")[1], 1)[1][9:]  # without the variant's namespace
            terminalreporter.line(f"{ran / len(lines):6.1%} of {len(lines):5} {module} {name[:60]}")
        for note in self.notes:
            terminalreporter.line(note)

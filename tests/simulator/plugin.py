"""A pytest plugin that gives the process a simulated GPU, and runs the tests of its variants."""

import json
import tempfile
import zlib
from pathlib import Path

import pytest

from archflags import _machine
from tests.simulator import library, runtime
from tests.simulator.device import SimulatedGpu

OWN_TESTS = runtime.HERE / "blackwell"


def pytest_addoption(parser):
    add = parser.getgroup("simulator").addoption
    add("--gpu", default="10.0", help="the compute capability to simulate")
    add("--variants", help="those to test, with commas; by default the GPU's Blackwell ones")
    add("--multiprocessors", type=int, default=4, help="few, so that small problems fill them")
    add("--schedule", type=int, default=0, help="the seed of the order in which warps run")
    add("--largest-tensor", type=int, default=4 << 20, help="skip tests that need more elements")
    add("--coverage", type=Path, help="write each kernel's executed and missed lines to this file")


def pytest_configure(config):
    config.pluginmanager.register(Session(config), "simulated-session")


class Session:
    def __init__(self, config):
        self.option = option = config.option
        family = option.gpu.split(".")[0].replace("11", "10") + ".0"
        self.variants = option.variants.split(",") if option.variants else library.BLACKWELL[family]
        self.simulator = runtime.simulator()
        self.reset("")
        build = library.Build()
        self.modules = [module for module in build.modules() if module.runs_on(option.gpu)]
        for module in self.modules:
            self.simulator.load(module.path.read_text())

        folder, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)
        patch.setenv("ARCHFLAGS_NVFP4_LIBRARY", str(build.link(self.simulator, Path(folder.name))))
        patch.setattr(_machine, "visible_gpus", lambda: [self.simulator.settings.capability])
        self.device = SimulatedGpu(self.simulator, option.largest_tensor)
        self.device.patch(patch)

    def reset(self, name):
        seed = zlib.crc32(name.encode()) + (self.option.schedule << 32)
        waivers = sum(runtime.Waiver)
        self.simulator.reset(self.option.gpu, self.option.multiprocessors, seed, waivers)

    def wants(self, item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters.get("variant") in self.variants or OWN_TESTS in item.path.parents

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if not self.wants(item)])
        items[:] = filter(self.wants, items)

    @pytest.fixture(autouse=True)
    def simulated(self, request):
        """Each test has the same schedule wherever it runs."""
        self.reset(request.node.name)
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

"""The package's layers, as docs/architecture.md gives them."""

from tests.imports import Package
from tests.tools import ROOT

PACKAGE = Package(ROOT / "nvfp4/archflags_nvfp4")

# What each layer may import, besides itself.
BELOW = {
    "_arguments": set(),
    "_abi": set(),
    "_format": {"_arguments"},
    "_ops": {"_arguments", "_abi", "_format"},
    "_nn": {"_arguments", "_abi", "_format", "_ops"},
    "_models": {"_arguments", "_abi", "_format", "_ops", "_nn"},
}
# Commands, and the names that users and their pickles import. No layer imports these.
ON_TOP = {"__init__", "__main__", "_selftest", "_benchmark", "_checkpoint", "_linear", "_tensor"}


def layer(module):
    return module.partition(".")[0]


def test_every_module_has_a_layer():
    assert set(map(layer, PACKAGE.modules)) <= BELOW.keys() | ON_TOP


def test_imports_run_one_way():
    PACKAGE.order()  # raises on a cycle
    for module in PACKAGE.modules:
        if layer(module) in BELOW:
            imported = set(map(layer, PACKAGE.imports(module)[0]))
            assert imported <= BELOW[layer(module)] | {layer(module)}, module


def importers(name):
    return {layer(module) for module in PACKAGE.modules if name in PACKAGE.imports(module)[1]}


def test_the_abi_needs_no_torch():
    assert "_ops" in importers("torch") and "_abi" not in importers("torch")

"""Imports run one way, and only the modules that may do so leave the standard library."""

import sys

import pytest

import archflags
from tests.imports import Package
from tests.tools import ROOT, run

PACKAGE = Package(ROOT / "archflags")
# A layer may import only itself and those before it.
LAYERS = """
    __init__ _rules _machine _choose _binary _build _guards _api _routes backend cpp_extension
    _diagnose _cli __main__
""".split()  # noqa: SIM905
THIRD_PARTY = {
    "_routes.jit": {"torch"},
    "_routes.jit_build": {"torch"},
    "_routes.with_torch": {"torch"},
    "_routes.pyproject": {"tomli", "tomllib"},
    "backend": {"scikit_build_core"},
    "cpp_extension": {"setuptools", "torch"},
}
# With these a rule could see the machine. `os` is allowed for the names of paths.
IMPURE = {"ctypes", "pathlib", "platform", "shutil", "subprocess", "sys", "tempfile"}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


@pytest.mark.parametrize("module", sorted(set(PACKAGE.modules) - {"__init__"}))
def test_imports(module):
    ours, others = PACKAGE.imports(module)
    assert [name for name in ours if layer(name) > layer(module)] == []
    assert others - sys.stdlib_module_names <= THIRD_PARTY.get(module, set())
    if module.startswith("_rules"):
        assert not others & IMPURE
        assert "os.environ" not in PACKAGE.modules[module].read_text(encoding="utf-8")


def test_no_layer_has_a_cycle_within_it():
    order = PACKAGE.order(without={"__init__"})
    assert order.index("_rules.facts") < order.index("_rules.fit") < order.index("_rules.plan")


def test_importing_the_package_loads_nothing_else():
    code = "import sys, archflags; print([m for m in sys.modules if m.startswith('archflags.')])"
    assert run(sys.executable, "-c", code, cwd=ROOT).stdout == "[]\n"


def test_one_version():
    for project in (ROOT, ROOT / "nvfp4"):
        assert f'\nversion = "{archflags.__version__}"' in (project / "pyproject.toml").read_text()

"""The simulator runs the PTX of the machine code that ships, and does not ship itself."""

import re
import sys
import tarfile

import pytest

from tests.simulator import library
from tests.tools import ROOT, need_tool, run


@pytest.fixture(scope="module")
def build():
    return library.Build()


@pytest.fixture(scope="module")
def shipped(build, cuobjdump, tmp_path_factory):
    """Every cubin in the library that was linked with the real CUDA runtime."""
    folder = tmp_path_factory.mktemp("cubins")
    run(cuobjdump, "-xelf", "all", build.folder / library.FILE, cwd=folder)
    return {path.read_bytes() for path in folder.iterdir()}


def assemble(path, target, folder):
    run(need_tool("ptxas"), f"-arch={target}", "-m64", path, "-o", folder / "out.cubin")
    return (folder / "out.cubin").read_bytes()


@pytest.mark.parametrize("variant", library.BLACKWELL)
def test_ptxas_makes_the_librarys_cubins_of_it(build, shipped, variant, tmp_path):
    modules = [module for module in build.modules() if module.variant == variant]
    assert modules
    for module in modules:
        assert assemble(module.path, module.target, tmp_path) in shipped, str(module)


def test_one_changed_instruction_makes_another_cubin(build, shipped, tmp_path):
    module = next(m for m in build.modules() if (m.op, m.variant) == ("dequantize", "fp4_cvt"))
    ptx, edited = module.path.read_text(), tmp_path / module.path.name
    edited.write_text(ptx)
    assert assemble(edited, module.target, tmp_path) in shipped
    edited.write_text(ptx.replace("setp.ge.", "setp.gt.", 1))
    assert assemble(edited, module.target, tmp_path) not in shipped


@pytest.mark.parametrize(
    "project, backend", [(".", "scikit_build_core.build"), ("nvfp4", "nvfp4_backend")]
)
def test_no_sdist_holds_the_simulator(project, backend, tmp_path):
    """A wheel holds only part of its sdist."""
    script = f"import sys, {backend} as backend; backend.build_sdist(sys.argv[1])"
    variables = {"PYTHONPATH": ROOT / "nvfp4/backend"}
    run(sys.executable, "-c", script, tmp_path, cwd=ROOT / project, env=variables)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = sdist.getnames()
    assert any(name.endswith("archflags/__init__.py") for name in names)
    assert [name for name in names if re.search("tests/simulator|scripts/simulate", name)] == []

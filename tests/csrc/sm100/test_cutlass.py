"""How the build finds CUTLASS, and that it refuses a target for which CUTLASS has only traps."""

import sys

import pytest

from tests.csrc.sm100.host import cutlass_root
from tests.tools import ROOT, need_tool, run


@pytest.mark.parametrize(("target", "has_mma"), [("100a", True), ("100", False), ("120a", False)])
def test_a_stub_stops_the_compile(nvcc, tmp_path, target, has_mma):
    folders = ROOT / "csrc", ROOT / "csrc/include", cutlass_root() / "include"
    result = run(
        *(nvcc, "-E", "-x", "cu", "-std=c++17", *(f"-I{folder}" for folder in folders)),
        f"-gencode=arch=compute_{target},code=sm_{target}",
        *(ROOT / "csrc/sm100/kernels.h", "-o", tmp_path / "out.ii"),
        check=False,
    )
    assert (result.returncode == 0) == has_mma
    assert ("no NVFP4 tcgen05 MMA for this target" in result.stdout) != has_mma


@pytest.fixture
def configure(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\nproject(user NONE)\n"
        'include("${MODULE}")\nnvfp4_use_cutlass(kernel.cu)\n'
        "get_source_file_property(folder kernel.cu INCLUDE_DIRECTORIES)\n"
        'file(WRITE "${CMAKE_SOURCE_DIR}/found.txt" "${folder}")\n'
    )

    def configure(*options, variable=None, python=sys.executable):
        result = run(
            *(need_tool("cmake"), "-S", tmp_path, "-B", tmp_path / "build", *options),
            *(f"-DMODULE={ROOT / 'csrc/sm100/cutlass.cmake'}", f"-DPython_EXECUTABLE={python}"),
            env={"CUTLASS_DIR": variable, "PYTHONPATH": tmp_path / "site"},
            check=False,
        )
        found = result.returncode == 0 and (tmp_path / "found.txt").read_text()
        return found, " ".join(result.stdout.split())

    return configure


def checkout(folder, major=4, minor=2):
    (folder / "include/cutlass").mkdir(parents=True)
    text = f"#define CUTLASS_MAJOR {major}\n#define CUTLASS_MINOR {minor}\n"
    (folder / "include/cutlass/version.h").write_text(text)
    return folder


def test_the_option_beats_the_variable_which_beats_the_package(configure, tmp_path):
    package = checkout(tmp_path / "site/cutlass_library/source")
    (package.parent / "__init__.py").write_text("raise ImportError('it must not be imported')")
    variable, option = checkout(tmp_path / "a $b"), checkout(tmp_path / "option")
    assert configure()[0] == str(package / "include")
    assert configure(variable=variable)[0] == str(variable / "include")
    assert configure(f"-DCUTLASS_DIR={option}", variable=variable)[0] == str(option / "include")


def test_no_cutlass(configure, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    found, output = configure(python=tmp_path / "bare/bin/python")
    assert not found and "has no package nvidia-cutlass" in output and "pip install" in output


def test_a_wrong_folder_does_not_fall_back(configure, tmp_path):
    found, output = configure(variable=tmp_path / "elsewhere")
    assert not found and "elsewhere/include/cutlass/version.h" in output


def test_other_versions(configure, tmp_path):
    found, output = configure(variable=checkout(tmp_path / "old", 3, 9))
    assert not found and "is older" in output
    found, output = configure(variable=checkout(tmp_path / "new", 4, 10))
    assert found and "checked against CUTLASS 4.2" in output

"""Installing and building as users do, in isolation. These need a package index."""

import itertools
import json
import shutil
import sys

import pytest

from tests.helper.builds import (
    cmake_project,
    configure,
    copy_example,
    counted,
    images,
    library_in_wheel,
    path_without_nvcc,
)
from tests.tools import ROOT, find_tool, need_tool, run

pytestmark = pytest.mark.slow


FORMS = ["wheel", "sdist", "git"]
INSTALLERS = ["pip", "uv"]
PYTHONS = ["3.10", "3.13"]
FINDS_THE_HELPER = """
project(demo NONE)
find_package(archflags CONFIG REQUIRED)
archflags_get_flags(IMAGES images)
message(STATUS "${images}")
"""


def environment(folder, version=None):
    """The Python of a new, empty virtual environment."""
    python = sys.executable
    if version:
        found = run(need_tool("uv"), "python", "find", "--no-project", version, check=False)
        python = found.stdout.strip()
        if found.returncode:
            pytest.skip(f"Python {version} is not on PATH")
    run(need_tool("uv"), "venv", "-q", "--python", python, folder / "venv")
    return folder / "venv/bin/python"


def install(installer, python, *arguments, env=None):
    if installer == "uv":
        command = [need_tool("uv"), "pip", "install", "--python", python]
    else:
        install("uv", python, "pip")
        command = [python, "-m", "pip", "install"]
    return run(*command, *arguments, env=env, cwd=python.parent).stdout


def distribution(form, project, folder):
    """What to hand to an installer. The wheel is built from the sdist."""
    if form == "git":
        commit = run("git", "rev-parse", "HEAD", cwd=ROOT).stdout.strip()
        subdirectory = "" if project == ROOT else f"#subdirectory={project.name}"
        return f"git+{ROOT.as_uri()}@{commit}{subdirectory}"
    only_sdist = ["--sdist"] if form == "sdist" else []
    run(sys.executable, "-m", "build", "--installer=uv", *only_sdist, "-o", folder, project)
    return next(folder.glob("*.whl" if form == "wheel" else "*.tar.gz"))


@pytest.mark.parametrize("form", FORMS)
def test_the_helper(tmp_path, form):
    source = distribution(form, ROOT, tmp_path)
    for installer, version in itertools.product(INSTALLERS, PYTHONS):
        python = environment(tmp_path / installer / version, version)
        install(installer, python, source, env=path_without_nvcc(tmp_path / "bin"))
        program = python.parent / "archflags"
        assert "code=sm_120f" in run(program, "flags", "12.0f", "--cuda", "13.0").stdout
        project = cmake_project(python.parent.parent.parent, FINDS_THE_HELPER)
        found = f"-Darchflags_DIR={run(program, 'cmake-dir').stdout.strip()}"
        assert "-- sm_120f" in configure(project, "12.0f", found, f"-DARCHFLAGS_PYTHON={python}")


@pytest.mark.parametrize("form", FORMS)
def test_the_library(nvcc, tmp_path, monkeypatch, form):
    """A source form is compiled once for each installer, so this takes five builds in all."""
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5")
    monkeypatch.delenv("ARCHFLAGS_NVFP4_LIBRARY", raising=False)
    if ccache := find_tool("ccache"):
        # Each build has a folder of its own, which must not reach the cache's keys.
        monkeypatch.setenv("CCACHE_BASEDIR", ROOT.anchor)
        monkeypatch.setenv("CMAKE_CUDA_COMPILER_LAUNCHER", ccache)
        monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", ccache)
    source = distribution(form, ROOT / "nvfp4", tmp_path)
    for installer, version in zip(INSTALLERS, PYTHONS, strict=True):
        python = environment(tmp_path / installer, version)
        install(installer, python, source)
        table = run(python, "-m", "archflags_nvfp4", "table", "--json", cwd=tmp_path).stdout
        assert {tuple(row["images"]) for row in json.loads(table)["kernels"]} == {("sm_75",)}


@pytest.mark.parametrize(("installer", "version"), list(zip(INSTALLERS, PYTHONS, strict=True)))
def test_a_project_that_uses_the_backend(nvcc, helper_wheel, tmp_path, installer, version):
    python, example = environment(tmp_path, version), copy_example("backend", tmp_path)
    options = ["-f", helper_wheel.parent, "-C", "arch-list=12.0f"]
    install(installer, python, helper_wheel, example, *options)
    run(python, "-c", "import gpu_features", cwd=tmp_path)
    listing = run(python, "-m", "archflags", "inspect", "gpu_features", "--json", cwd=tmp_path)
    assert list(json.loads(listing.stdout)["images"]) == ["sm_120f"]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_editable_install(nvcc, helper_wheel, tmp_path, installer):
    python, example = environment(tmp_path), copy_example("backend", tmp_path)
    install(installer, python, "-e", example, "-f", helper_wheel.parent, "-C", "arch-list=9.0a")
    show = (
        "import gpu_features; print(gpu_features.__file__, gpu_features._library._name, sep='\\n')"
    )
    module, library = run(python, "-c", show, cwd=tmp_path).stdout.splitlines()
    assert module.startswith(str(example)) and images(library) == counted("sm_90a")


def test_an_editable_helper_is_found_by_plain_scikit_build_core(nvcc, tmp_path):
    python, example = environment(tmp_path), copy_example("backend", tmp_path)
    install("uv", python, "-e", f"{ROOT}[backend]")
    hook = "from scikit_build_core.build import build_wheel; build_wheel('dist')"
    run(python, "-c", hook, cwd=example, env={"TORCH_CUDA_ARCH_LIST": "9.0a", "PYTHONPATH": None})
    assert images(library_in_wheel(example / "dist")) == counted("sm_90a")


@pytest.mark.parametrize(("arch_list", "release"), [("12.0f", "13.0"), ("10.7a", "13.4")])
def test_nvcc_from_pypi(helper_wheel, tmp_path, arch_list, release):
    example = copy_example("backend", tmp_path)
    with open(example / "CMakeLists.txt", "a") as lists:
        lists.write(
            "find_package(CUDAToolkit REQUIRED)\n"
            "target_link_libraries(features PRIVATE CUDA::cudart_static)\n"
            "get_target_property(shared CUDA::cudart IMPORTED_LOCATION)\n"
            "get_target_property(static CUDA::cudart_static IMPORTED_LOCATION)\n"
            f'file(WRITE "{tmp_path}/used" "${{CMAKE_CUDA_COMPILER}};${{shared}};${{static}}")\n'
        )
    env = {**path_without_nvcc(tmp_path / "bin"), "PYTHONPATH": None}
    assert not shutil.which("nvcc", path=env["PATH"])
    command = [sys.executable, "-m", "pip", "wheel", "-v", "--no-deps", "-f", helper_wheel.parent]
    output = run(*command, example, "-C", f"arch-list={arch_list}", env=env, cwd=tmp_path).stdout
    compiler, *runtimes = (tmp_path / "used").read_text().split(";")
    assert compiler.endswith("site-packages/nvidia/cu13/bin/nvcc")
    assert all("site-packages/nvidia/cu13/lib" in path for path in runtimes)
    assert f"CUDA {release} ({compiler})" in output and "comes from PyPI" in output
    assert images(library_in_wheel(tmp_path)) == counted("sm_" + arch_list.replace(".", ""))


def test_python_m_build_goes_through_the_sdist(nvcc, helper_wheel, tmp_path):
    example = copy_example("backend", tmp_path)
    command = [sys.executable, "-m", "build", "--installer", "uv", "-Carch-list=8.9", example]
    run(*command, env={"UV_FIND_LINKS": helper_wheel.parent}, cwd=tmp_path)
    assert images(library_in_wheel(example / "dist")) == counted("sm_89")


def test_uv_sync_follows_a_changed_list(nvcc, helper_wheel, tmp_path):
    example = copy_example("backend", tmp_path)
    env = {"UV_FIND_LINKS": helper_wheel.parent, "UV_PYTHON": sys.executable, "VIRTUAL_ENV": None}
    for arch_list in ("80", "90a"):
        run(need_tool("uv"), "sync", cwd=example, env={**env, "TORCH_CUDA_ARCH_LIST": arch_list})
        [library] = example.glob(".venv/lib/**/libfeatures.so")
        assert images(library) == counted(f"sm_{arch_list}")

"""archflags.backend: its hooks in this process, and real builds through pip."""

import importlib.util
import os
import sys
import tarfile

import pytest

from archflags import _machine, backend
from tests.helper.builds import (
    cmake_project,
    copy_example,
    counted,
    images,
    kernels,
    library_in_wheel,
    pip_wheel,
    script,
)
from tests.tools import ROOT, run


@pytest.fixture
def example(tmp_path, monkeypatch, gpus):
    folder = copy_example("backend", tmp_path)
    monkeypatch.chdir(folder)
    for name in ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "CMAKE_ARGS", "CUDACXX"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr(_machine, "find_nvcc", lambda: None)


@pytest.fixture
def handed_on(example, nvcc, monkeypatch):
    """The settings and environment that scikit-build-core gets for a wheel."""
    monkeypatch.setattr(
        "scikit_build_core.build.build_wheel", lambda _, settings, __: {**os.environ, **settings}
    )
    return lambda settings=None: backend.build_wheel("dist", settings)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_the_example(example, nvcc, installed):
    output = pip_wheel(example, env=installed)
    assert "from [tool.archflags] in pyproject.toml, with CUDA 1" in output and nvcc in output
    assert images(library_in_wheel(example / "dist")) == counted("sm_80 sm_90a sm_120f")


def test_a_project_that_never_mentions_archflags_in_cmake(example, nvcc, installed):
    lines = ["project(demo CUDA)", "add_library(demo SHARED ${OWN})", "install(TARGETS demo)"]
    cmake_project(example, *lines, files={**kernels("a"), "own.cmake": "set(OWN a.cu)"})
    env = {**installed, "CMAKE_ARGS": "-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES=own.cmake"}
    hook = "from archflags import backend; backend.build_editable('dist', {'arch-list': '10.0f'})"
    run(sys.executable, "-c", hook, env=env)
    assert images(library_in_wheel(example / "dist")) == counted("sm_100f")


FALLBACK = """
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real)
endif()
project(demo CUDA)
add_library(features SHARED a.cu)
install(TARGETS features)
"""


def test_a_kept_build_folder_follows_the_list_and_refuses_another_nvcc(example, nvcc, installed):
    cmake_project(example, FALLBACK, files=kernels("a"))
    edit(example / "pyproject.toml", "arch-list =", "# arch-list =")
    for options, expected in (
        (["-Ccmake.define.TORCH_CUDA_ARCH_LIST=8.0"], "sm_80"),
        (["-Carch-list=12.0f"], "sm_120f"),
        ([], "sm_75"),
    ):
        pip_wheel(example, "-Cbuild-dir=kept", *options, env=installed)
        assert images(example / "kept/libfeatures.so") == counted(expected)
    other = script(example.parent / "other/nvcc", f'exec "{nvcc}" "$@"')
    output = pip_wheel(
        example, "-Cbuild-dir=kept", env={**installed, "CUDACXX": other}, check=False
    )
    assert f"takes {other}, but its folder was set up for {nvcc}" in " ".join(output.split())


def test_a_bad_list_is_refused_before_anything_is_built(example, installed):
    output = pip_wheel(example, "-C", "arch-list=9.0.a", env=installed, check=False)
    assert "did you mean 9.0a?" in output and "from -C arch-list" in output
    assert "Configuring CMake" not in output


def test_metadata_and_sdist_need_no_nvcc_and_take_our_options(example, no_nvcc):
    options = {"arch-list": "not a list", "memory-per-job": "3"}
    assert backend.get_requires_for_build_sdist(options) == []
    assert backend.prepare_metadata_for_build_wheel("meta", options).endswith(".dist-info")
    assert backend.prepare_metadata_for_build_editable("meta2", options).endswith(".dist-info")
    with tarfile.open(example / "dist" / backend.build_sdist("dist", options)) as sdist:
        assert "gpu_features-1.0/features.cu" in sdist.getnames()


def test_precedence(example, no_nvcc, gpus, monkeypatch):
    gpus.append(89)
    assert backend.planned_images() == ["sm_80", "sm_90a", "sm_120f"]
    monkeypatch.setenv("CUDAARCHS", "75-real")
    assert backend.planned_images() == ["sm_75"]
    for define in ("-DCMAKE_CUDA_ARCHITECTURES", "-D CMAKE_CUDA_ARCHITECTURES:STRING"):
        monkeypatch.setenv("CMAKE_ARGS", f"{define}=86-real")
        assert backend.planned_images() == ["sm_86"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.7")
    assert backend.planned_images({"arch-list": ""}) == ["sm_87"]
    assert backend.planned_images({"arch-list": ["8.0", "9.0"]}) == ["sm_80", "sm_90"]


@pytest.mark.parametrize(
    ("arch_list", "release"),
    [("9.0a;12.0f", "13.0"), ("all", "13.0"), ("9.0 10.7a", "13.4"), ("Rubin", "13.4")],
)
def test_the_oldest_toolkit_from_pypi_that_will_do(example, no_nvcc, arch_list, release):
    wanted = f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={release}.*"
    assert wanted in backend.get_requires_for_build_wheel({"arch-list": arch_list})
    with pytest.raises(SystemExit, match="there is no nvcc") as error:
        backend.build_wheel("dist", {"arch-list": arch_list})
    assert wanted in str(error.value)


def test_the_machines_nvcc_comes_first_and_is_named(handed_on, tmp_path, monkeypatch, capsys):
    assert not any("cuda" in each for each in backend.get_requires_for_build_editable())
    chosen = script(tmp_path / "cuda/bin/nvcc", "echo \"release 12.4, 'sm_70'\"")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert handed_on({"arch-list": "7.0"})["CUDACXX"] == str(chosen)
    err = capsys.readouterr().err
    assert f"CUDA 12.4 ({chosen})" in err and "comes from CUDA_HOME" in err
    monkeypatch.setenv("CUDACXX", f"{chosen} -ccbin g++")
    assert handed_on({"arch-list": "7.0"})["CUDACXX"] == f"{chosen} -ccbin g++"


@pytest.mark.parametrize(("free_gib", "jobs"), [(64, "16"), (9, "4"), (0.5, "1")])
def test_jobs_are_limited_by_free_memory(handed_on, monkeypatch, free_gib, jobs):
    monkeypatch.setattr(_machine, "cpu_count", lambda: 16)
    monkeypatch.setattr(_machine, "free_memory", lambda: int(free_gib * 2**30))
    assert handed_on()["CMAKE_BUILD_PARALLEL_LEVEL"] == jobs
    assert handed_on({"memory-per-job": "64 GiB"})["CMAKE_BUILD_PARALLEL_LEVEL"] == "1"
    monkeypatch.setenv("MAX_JOBS", "3")
    assert handed_on()["CMAKE_BUILD_PARALLEL_LEVEL"] == "3"
    assert "CMAKE_BUILD_PARALLEL_LEVEL" not in os.environ


def test_the_users_settings_are_kept(handed_on, example):
    edit(example / "CMakeLists.txt", "3.24", "3.25...4.0")
    settings = handed_on(
        {
            "build.verbose": "true",
            "skbuild.cmake.define.CMAKE_PROJECT_TOP_LEVEL_INCLUDES": "a.cmake",
        }
    )
    assert (settings["build.verbose"], settings["cmake.version"]) == ("true", ">=3.25,>=3.24")
    assert "-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES=a.cmake;" in settings["CMAKE_ARGS"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arch-list =", "arch_list =", "did you mean arch-list?"),
        ("8.0;", "8;", r"from \[tool.archflags\] in pyproject.toml"),
        ("arch-list =", "memory-per-job = 0\narch-list =", "give a number of GiB"),
        ("[tool.archflags]", "[tool.archflags", "not valid TOML"),
    ],
)
def test_mistakes_in_pyproject(example, old, new, message):
    edit(example / "pyproject.toml", old, new)
    with pytest.raises(SystemExit, match=message):
        backend.get_requires_for_build_wheel()


@pytest.mark.parametrize(("own", "asked"), [("3.18", "cmake>=3.24"), ("3.100", "cmake>=3.100")])
def test_a_project_that_keeps_scikit_build_cores_old_rules(
    example, no_nvcc, monkeypatch, own, asked
):
    old = f'[tool.scikit-build]\nminimum-version = "0.5"\ncmake.minimum-version = "{own}"\n'
    edit(example / "pyproject.toml", "[tool.scikit-build]\n", old)
    monkeypatch.setenv("PATH", "")
    assert asked in backend.get_requires_for_build_wheel()


def test_a_misspelt_option(example):
    with pytest.raises(SystemExit, match="did you mean -C arch-list"):
        backend.get_requires_for_build_wheel({"arch_list": "9.0"})


def test_files_saved_on_windows(example, no_nvcc):
    edit(example / "pyproject.toml", '"8.0;9.0a;12.0f"', '["""\n8.0\n9.0a""", 12.0]')
    for path in (example / "pyproject.toml", example / "CMakeLists.txt"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert backend.planned_images() == ["sm_80", "sm_90a", "sm_120"]
    assert backend.build_sdist("dist")


def test_nvfp4_asks_for_cutlass_only_for_a_tcgen05_variant(no_nvcc, monkeypatch):
    monkeypatch.chdir(ROOT / "nvfp4")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("CUTLASS_DIR", raising=False)
    spec = importlib.util.spec_from_file_location("shim", "backend/nvfp4_backend.py")
    shim = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(shim)

    def asks(arch_list):
        return "cutlass" in str(shim.get_requires_for_build_wheel({"arch-list": arch_list}))

    assert [asks(each) for each in ("9.0a;12.1a", "10.3", "11.0a")] == [False, True, True]
    monkeypatch.setenv("CUTLASS_DIR", "/somewhere")
    assert not asks("10.3")


OPTIONAL_CUDA = """
project(demo LANGUAGES NONE)
include(ArchFlags)
if(WAY STREQUAL "language")
  enable_language(CUDA)
elseif(WAY STREQUAL "program")
  find_program(NVCC nvcc)
elseif(WAY STREQUAL "broken")
  message(FATAL_ERROR "its own fault")
endif()
install(FILES features.cu DESTINATION .)
"""


def test_a_build_without_cuda_needs_no_toolkit(example, no_nvcc, monkeypatch):
    cmake_project(example, OPTIONAL_CUDA)

    def asks(way, **options):
        wanted = backend.get_requires_for_build_wheel({"cmake.define.WAY": way, **options})
        return "cuda-toolkit" in str(wanted)

    assert [asks(way) for way in ("none", "language", "program", "broken")] == [False, *[True] * 3]
    assert asks("none", cuda="True") and not asks("language", cuda="off")
    assert backend.planned_images({"cuda": "false"}) == []
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "6.0")  # which no toolkit on PyPI has
    assert (example / "dist" / backend.build_wheel("dist")).is_file()


def test_the_projects_settings(example, handed_on, capsys):
    edit(example / "pyproject.toml", 'arch-list = "8.0;', 'ptx = "newest"\narch-list = "3.5;8.0;')
    assert backend.planned_images(gpus=">=9.0") == ["sm_90a", "sm_120f", "compute_120"]
    assert backend.planned_images(archs="8.0+PTX 9.0a", nearest=True, min_cuda="99.0") == []
    arguments = handed_on()["CMAKE_ARGS"]
    assert "-DARCHFLAGS_PTX=newest" in arguments and "_LIST=8.0;9.0a;12.0f'" in arguments
    assert "dropped 3.5" in capsys.readouterr().err

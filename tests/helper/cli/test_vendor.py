"""`archflags vendor`: a copy that works alone, and updates that lose nothing."""

import sys

import pytest

import archflags
from archflags._cli import vendor
from tests.helper.builds import cmake_project, counted, images, kernels, library_in_wheel, pip_wheel
from tests.tools import ROOT, need_tool, run

PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "archflags.backend"
backend-path = ["third party/archflags"]
[project]
name = "demo"
version = "1"
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in files if path.is_file()
    }


def test_a_wheel_a_checkout_and_a_copy_give_one_copy(tmp_path, installed, cli):
    command = [sys.executable, "-S", "-m", "archflags"]
    run(*command, "vendor", "wheel", env=installed, cwd=tmp_path)
    alone = {"env": {"PYTHONPATH": tmp_path / "wheel"}, "cwd": tmp_path}
    run(*command, "vendor", "copy", **alone)
    assert cli("vendor", tmp_path / "checkout").status == 0
    copy = contents(tmp_path / "checkout")
    assert contents(tmp_path / "wheel") == contents(tmp_path / "copy") == copy
    assert copy["LICENSE"] == (ROOT / "LICENSE").read_bytes()
    version = f"archflags {archflags.__version__}\n"
    assert copy["VENDORED.txt"].decode().startswith(version)
    assert run(*command, "--version", **alone).stdout == version


def test_the_copy_builds_a_wheel(tmp_path, nvcc, cli):
    project = cmake_project(
        tmp_path,
        "project(demo CUDA)",
        'include("third party/archflags/cmake/ArchFlags.cmake")',
        "add_library(demo SHARED)",
        "archflags_target_sources(demo SOURCES a.cu REQUIRES wgmma)",
        "install(TARGETS demo)",
        files={**kernels("a"), "pyproject.toml": PYPROJECT},
    )
    cli("vendor", project / "third party/archflags")
    pip_wheel(project, "-Carch-list=9.0", env={"PYTHONPATH": None})
    assert images(library_in_wheel(project / "dist")) == counted("sm_90a")


def test_the_projects_ignore_rules_leave_the_copy_whole(tmp_path, cli):
    git = need_tool("git")
    (tmp_path / ".gitignore").write_text("_build/\n*.cmake\ninclude\n")
    cli("vendor", tmp_path / "copy")
    run(git, "init", "-q", cwd=tmp_path)
    seen = run(git, "ls-files", "--others", "--exclude-standard", cwd=tmp_path / "copy").stdout
    assert set(seen.split()) == set(contents(tmp_path / "copy"))


def test_an_update_replaces_the_earlier_release_and_keeps_other_files(tmp_path, cli, monkeypatch):
    current = vendor._files()
    with monkeypatch.context() as patch:
        older = {**current, "archflags/gone.py": b"", "archflags/backend.py": b"old\n"}
        patch.setattr(vendor, "_files", lambda: older)
        cli("vendor", tmp_path)
    for name in ("archflags/backend.py", "VENDORED.txt"):  # as git checks them out on Windows
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "notes.txt").write_text("mine")
    assert cli("vendor", tmp_path).status == 0
    updated = contents(tmp_path)
    assert updated == {**current, "notes.txt": b"mine", "VENDORED.txt": updated["VENDORED.txt"]}


@pytest.mark.parametrize("name", ["LICENSE", "VENDORED.txt", "cmake/ArchFlags.cmake"])
def test_a_file_in_the_way_stops_it_before_anything_changes(tmp_path, cli, name):
    if "/" in name:
        cli("vendor", tmp_path)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    status, _, err = cli("vendor", tmp_path)
    assert (status, name in err, contents(tmp_path)) == (2, True, before)

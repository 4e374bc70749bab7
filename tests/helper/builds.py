"""Small real projects for the tests: write, configure, build, and read back with cuobjdump."""

import functools
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.tools import ROOT, cuobjdump_images, find_tool, need_tool, run

# Spaces, what nvcc garbles in an -I, and the letters that make torch withhold its flags.
AWKWARD = "o'brien, my arch dir"
KERNEL = "static __global__ void kernel() {}\nvoid* NAME() { return (void*)kernel; }\n"
INCLUDE = f'include("{ROOT.as_posix()}/cmake/ArchFlags.cmake")'


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return Path(folder)


def kernels(*names):
    return {f"{name}.cu": KERNEL.replace("NAME", f"{name}_kernel") for name in names}


def copy_example(name, folder):
    ignore = shutil.ignore_patterns("build", "*.so", "*.egg-info")
    return Path(shutil.copytree(ROOT / "examples" / name, Path(folder, AWKWARD), ignore=ignore))


def cmake_project(folder, *lines, files=None, policies="3.24"):
    text = "\n".join([f"cmake_minimum_required(VERSION {policies})", *lines])
    return write(folder, {"CMakeLists.txt": text + "\n", **(files or {})})


def configure(
    project, arch_list=None, *options, env=None, generator="Ninja", check=True, detect=False
):
    """Configure into project/build, with no GPU visible. Returns CMake's output.

    A new folder takes over compilers that were detected once, unless `detect` is true or the
    arguments may choose others.
    """
    variables = {"TORCH_CUDA_ARCH_LIST": arch_list, "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    chooses = re.search(r"COMPILER=|TOOLCHAIN|CUDACXX|'PATH'", str([options, env]))
    if not (detect or chooses or (project / "build").exists()) and find_tool("nvcc"):
        shutil.copytree(Path(_detected_compilers().name, "build"), project / "build")
    command = [need_tool("cmake"), "-S", project, "-B", project / "build", "-G", generator]
    defines = [f"-DARCHFLAGS_PYTHON={sys.executable}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    return _output(run(*command, *defines, *options, env=variables, check=check), check)


@functools.cache
def _detected_compilers():
    """A build folder with what CMake learns of the compilers, and nothing of a project."""
    folder = tempfile.TemporaryDirectory()
    project = cmake_project(folder.name, "project(seed C CXX CUDA)")
    run(need_tool("cmake"), "-S", project, "-B", project / "full", "-G", "Ninja")
    tools = r"\w+_COMPILER|AR|RANLIB|LINKER|STRIP"
    kept = rf"CMAKE_({tools}|PLATFORM_INFO_INITIALIZED|CUDA_ARCHITECTURES|EXECUTABLE_FORMAT)"
    entries = re.finditer(rf"(?m)^//.*\n{kept}:.*\n", (project / "full/CMakeCache.txt").read_text())
    files = {"CMakeCache.txt": "".join(entry[0] for entry in entries)}
    for path in project.glob("full/CMakeFiles/[0-9]*/*.cmake"):
        files[path.relative_to(project / "full")] = path.read_text()
    write(project / "build", files)
    return folder


def compiled_for(project):
    """From CMake's own list of commands: {"target/a.cu": "sm_90 compute_90"} for CUDA sources."""
    found = {}
    for each in json.loads((project / "build/compile_commands.json").read_text()):
        if " -x cu " in each["command"]:
            target = re.search(r"CMakeFiles/([^/]+)\.dir/", each["command"])[1]
            codes = ",".join(re.findall(r"code=\[?((?:(?:sm|compute)_\w+,?)+)", each["command"]))
            names = sorted(codes.split(","), key=lambda name: (name[:1] == "c", len(name), name))
            found[f"{target}/{Path(each['file']).name}"] = " ".join(names)
    return found


def said(output):
    """Output without the line breaks that CMake puts in its warnings."""
    return " ".join(output.split())


def build(project, *options, env=None, check=True):
    command = [need_tool("cmake"), "--build", project / "build", "-j", "2", *options]
    result = run(*command, env=env, check=check)
    return _output(result, check)


def images(path):
    """How many translation units of a file hold each image."""
    return Counter(cuobjdump_images(path))


def counted(text):
    return Counter(text.split())


def script(path, body):
    """An executable shell script."""
    write(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def path_without_nvcc(folder):
    """Variables for a machine with every program of this one except the CUDA toolkit."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = []
    for entry in map(Path, os.get_exec_path()):
        if not (entry / "nvcc").exists():
            kept.append(entry)
        elif not (entry / "ptxas").exists() or (entry / "sh").exists():
            for program in entry.iterdir():
                if program.name != "nvcc" and not os.path.lexists(folder / program.name):
                    (folder / program.name).symlink_to(program)
    return {
        "PATH": os.pathsep.join(map(str, [*kept, folder])),
        **dict.fromkeys(["CUDACXX", "CUDA_HOME", "CUDA_PATH"]),
    }


def build_extension(project, arch_list, *options, env=None, check=True):
    """Run `setup.py build_ext --inplace`, and return its output."""
    variables = {
        "TORCH_CUDA_ARCH_LIST": arch_list,
        "PYTHONPATH": ROOT,
        "TORCH_NO_COMPILER_WRAPPER": "1",  # torch would find ccache and write to the user's cache
        "CFLAGS": "-O0 -g0",
        "CXXFLAGS": "-O0 -g0",
        **(env or {}),
    }
    command = [sys.executable, ROOT / "tests/helper/routes/run_setup.py", "build_ext", "--inplace"]
    return _output(run(*command, *options, cwd=project, env=variables, check=check), check)


def pip_wheel(project, *options, env=None, check=True):
    """Build project/dist/*.whl with pip and no isolation, and return pip's output."""
    command = [sys.executable, "-m", "pip", "wheel", "-v", "--no-deps", "--no-build-isolation"]
    result = run(
        *command, "--no-index", "-w", project / "dist", project, *options, env=env, check=check
    )
    return _output(result, check)


def library_in_wheel(folder):
    """Unpack the one wheel in a folder, and return its one shared library."""
    [wheel] = folder.glob("*.whl")
    shutil.unpack_archive(wheel, folder / "unpacked", "zip")
    [library] = (folder / "unpacked").rglob("*.so")
    return library


def _output(result, should_pass):
    assert should_pass or result.returncode != 0, f"this should have failed:\n{result.stdout}"
    return result.stdout

"""What a newcomer pastes or looks up: the README's setup.py, the errors and the variables."""

import doctest
import re
import shlex
import sys

import pytest

from tests.tools import ROOT, cuobjdump_images, run

ERRORS = (ROOT / "docs/errors.md").read_text(encoding="utf-8")
INSTRUCTIONS = {
    "fp4": "{.reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, 1.0, 2.0;}",
    "wgmma": "wgmma.fence.sync.aligned;",
    "cp_async": "cp.async.commit_group;",
    "general": "",
}


def kernel(folder, name):
    path = folder / f"{name}.cu"
    path.write_text(f'__global__ void {name}() {{ asm volatile("{INSTRUCTIONS[name]}"); }}\n')
    return path


def test_the_readmes_setup_py_builds_as_pasted(nvcc, tmp_path):
    pytest.importorskip("torch")
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"))
    [setup] = [block for block in blocks if "CUDAExtension" in block]
    (tmp_path / "setup.py").write_text(setup)
    (tmp_path / "ops.cpp").write_text("static_assert(HAVE_FP4);\n")
    kernel(tmp_path, "general")
    kernel(tmp_path, "fp4")
    variables = {
        "TORCH_CUDA_ARCH_LIST": "8.0;12.0a",
        "PYTHONPATH": ROOT,
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    [runner] = (ROOT / "tests").rglob("run_setup.py")
    run(sys.executable, runner, "build_ext", "--inplace", cwd=tmp_path, env=variables)
    [library] = tmp_path.glob("demo.*.so")
    assert sorted(cuobjdump_images(library)) == ["sm_120a", "sm_120a", "sm_80"]


@pytest.fixture
def cuda_13(nvcc):
    if "release 13." not in run(nvcc, "--version").stdout:
        pytest.skip("the page shows the output of CUDA 13")
    return nvcc


@pytest.mark.parametrize(
    ("source", "target"),
    [("general", "70"), ("fp4", "120"), ("wgmma", "90"), ("cp_async", "75")],
)
def test_the_errors_page_quotes_nvcc(cuda_13, tmp_path, source, target):
    flag = f"-gencode=arch=compute_{target},code=sm_{target}"
    result = run(cuda_13, "-cubin", flag, kernel(tmp_path, source), cwd=tmp_path, check=False)
    assert re.search(r"(?:error|fatal) +: (.*\n)", result.stdout)[1] in ERRORS


def test_the_errors_page_shows_what_its_commands_print(cuda_13, tmp_path):
    run(
        cuda_13,
        "-c",
        "-gencode=arch=compute_80,code=sm_80",
        kernel(tmp_path, "general"),
        "-o",
        tmp_path / "kernels.o",
    )
    sessions = re.findall(r"(?m)^\$ archflags (.*)\n((?:[^$`].*\n)+)", ERRORS)
    assert len(sessions) == ERRORS.count("\n$ ") > 0
    variables = {"PYTHONPATH": ROOT, "CUDACXX": cuda_13}
    for arguments, shown in sessions:
        command = [sys.executable, "-m", "archflags", *shlex.split(arguments)]
        printed = run(*command, cwd=tmp_path, env=variables, check=False).stdout
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


NAME = r"(ARCHFLAGS_[A-Z0-9_]+)"
# A read in Python, C++ or CMake, or a Python variable that holds the name for one.
READS = [
    rf"""(?:environ(?:\.get)?|getenv|variable)\s*[(\[]\s*["']{NAME}["']""",
    rf"ENV\{{{NAME}\}}",
    rf"_environment\(\w+ {NAME}\)",
    rf"""(?m)^ *\w+(?:: \w+)? = ["']{NAME}["']""",
]


def test_every_variable_of_ours_is_in_the_table():
    folders = ["archflags", "benchmarks", "cmake", "csrc", "nvfp4", "scripts", "tests"]
    files = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    sources = {".py", ".h", ".cpp", ".cu", ".cuh", ".cmake", ".txt"}
    code = "\n".join(path.read_text("utf-8") for path in files if path.suffix in sources)
    read = {name for pattern in READS for name in re.findall(pattern, code)}
    rows = re.findall(r"(?m)^\|(.*?)\|", (ROOT / "docs/environment.md").read_text("utf-8"))
    listed = set(re.findall(NAME, " ".join(rows)))
    assert read > {"ARCHFLAGS_DISABLE", "ARCHFLAGS_NVFP4_LIBRARY", "ARCHFLAGS_UNSUPPORTED"}
    assert read - listed == set(), "add these to docs/environment.md"
    assert listed - set(re.findall(NAME, code)) == set(), "no code reads these"

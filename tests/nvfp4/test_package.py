"""The package with no torch or no library, its `table` command, and the manual's programs."""

import ctypes.util
import re
import sys

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4.__main__ import main
from tests.tools import ROOT, need_tool, run

PROGRAMS = [
    pytest.param(block, id=page.name)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    if "import archflags_nvfp4" in block
]


def python(*arguments, **variables):
    """-S hides every installed package, and so torch."""
    env = {"PYTHONPATH": ROOT / "nvfp4", **variables}
    return run(sys.executable, "-S", *arguments, env=env, check=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manuals_programs_print_what_they_say(program, request, tmp_path, monkeypatch, capsys):
    if "safetensors" in program:
        pytest.importorskip("safetensors")
    if torch.cuda.is_available():
        request.getfixturevalue("library")
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    for line in capsys.readouterr().out.splitlines():
        assert f"# {line}\n" in program


def test_the_manual_has_programs():
    assert {"README.md", "quantize.md", "matmul.md"} <= {program.id for program in PROGRAMS}


def test_without_torch_the_table_works_and_an_op_says_what_to_install(library):
    assert "quantize" in python("-m", "archflags_nvfp4", "table").stdout.split()
    assert "pip install torch" in python("-c", "from archflags_nvfp4 import quantize").stdout


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs\n" * 9])
def test_a_missing_or_broken_library_names_the_fix(tmp_path, content):
    path = tmp_path / "library.so"
    if content is not None:
        path.write_bytes(content)
    result = python("-m", "archflags_nvfp4", "table", ARCHFLAGS_NVFP4_LIBRARY=path)
    assert result.returncode == 2 and "Traceback" not in result.stdout
    assert str(path) in result.stdout and "point ARCHFLAGS_NVFP4_LIBRARY at" in result.stdout


ASK_THE_DRIVER = """
import ctypes, archflags_nvfp4
library = ctypes.CDLL(archflags_nvfp4.get_library())
library.nvfp4_last_error.restype = ctypes.c_char_p
status = library.nvfp4_driver_loads(0, b"quantize", b"portable", ctypes.byref(ctypes.c_int32()))
print(status, library.nvfp4_last_error().decode())
"""


def test_a_missing_driver_names_the_fix(library):
    if torch.cuda.is_available() or ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    assert python("-c", ASK_THE_DRIVER).stdout == "3 no NVIDIA driver was found; install one\n"


def test_an_old_driver_names_the_fix(library, tmp_path):
    source = tmp_path / "driver.c"
    source.write_text("int cuDriverGetVersion(int* version) { *version = 11040; return 0; }")
    run(need_tool("gcc"), "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1")
    message = python("-c", ASK_THE_DRIVER, LD_LIBRARY_PATH=tmp_path).stdout
    assert re.match(
        r"3 .* built with CUDA 1\d, and the driver supports only 11\.4; update", message
    )


@pytest.mark.parametrize(
    "gpu",
    ["90", " SM_90a ", "sm90", "compute_90", "9.0+PTX", "'9.0'", "\uff19.\uff10", 9.0, (9, 0)],
)
def test_spellings_of_a_gpu(library, gpu):
    assert nvfp4.table(gpu) == nvfp4.table("9.0") != nvfp4.table("7.0")


@pytest.mark.parametrize("gpu", ["", "9", "12", "H100", "9.0;12.0", "-9.0"])
def test_what_is_no_gpu_is_refused(gpu, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["table", f"--gpu={gpu}"])
    assert "such as 9.0 or 12.1" in capsys.readouterr().err

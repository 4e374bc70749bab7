"""A CMake project that was written for the release builds the same images and the same table."""

import json
import sys
from pathlib import Path

from tests.released.commands import ask, keeps
from tests.tools import cuobjdump_images, need_tool, run

TABLE = {
    "arch_list": "12.0",
    "cuda": "<str>",
    "kernels": [{"op": "op", "variant": "fp4", "images": ["sm_120f"]}],
    "left_out": [{"op": "op", "variant": "hopper", "reason": "<str>"}],
    "selected": {"op": "fp4"},
}


def test_the_commands_and_the_dispatch_header(nvcc, tmp_path):
    cmake, modules = need_tool("cmake"), ask("archflags cmake-dir")[1].strip()
    settings = {
        "archflags_DIR": modules,
        "CMAKE_MODULE_PATH": modules,
        "CMAKE_CUDA_COMPILER": nvcc,
        "ARCHFLAGS_PYTHON": sys.executable,
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    run(cmake, "-S", Path(__file__).parent / "project", "-B", tmp_path, *defines)
    gencode = "-gencode=arch=compute_120f,code=sm_120f"
    answers = ["sm_120f", "sm_120f", "", gencode, "120f-real", "sm_120f", ""]
    assert (tmp_path / "answers.txt").read_text().split("|") == answers

    run(cmake, "--build", tmp_path)
    assert cuobjdump_images(tmp_path / "released").count("sm_120f") == 2
    rows, table, error = run(tmp_path / "released").stdout.split("\n\n", 2)
    assert rows == "op:hopper [] 0001\nop:fp4 [sm_120f] 1110\n2 42 fp4 0"
    assert keeps(json.loads(table), TABLE), table
    assert "make LIST=" in error

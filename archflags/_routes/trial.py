"""Learn whether a project's build uses CUDA, by configuring it once in a temporary folder.

Only CMake can tell: the language may hang on any option, or on what else the project finds.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .cmake_arguments import with_defines
from .pyproject import Project

_BUILD = """
import json, sys
from scikit_build_core.build import build_wheel
build_wheel(sys.argv[1], json.loads(sys.argv[2]))
"""
_NO_NVCC = "archflags-has-no-nvcc"
# Every way to look for the toolkit caches a path, found or not.
_LOOKED = re.compile(r"(?im)^\w*(?:cuda|nvcc)\w*:(?:FILE)?PATH=.*(?:NOTFOUND|nvcc)")


def uses_cuda(project: Project) -> bool | None:
    """None if CMake is missing, or stops for another reason."""
    with tempfile.TemporaryDirectory() as folder:
        finished = Path(folder, "finished")
        variables = {
            **with_defines(project, {"_ARCHFLAGS_TRIAL": finished.as_posix()}),
            "CUDACXX": _NO_NVCC,
            "SKBUILD_BUILD_DIR": folder,  # comes before every other setting
        }
        result = subprocess.run(
            [sys.executable, "-c", _BUILD, folder, json.dumps(project.settings)],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        cache = Path(folder, "CMakeCache.txt")
        entries = cache.read_text(encoding="utf-8", errors="replace") if cache.exists() else ""
        if _NO_NVCC.encode() in result.stdout + result.stderr or _LOOKED.search(entries):
            return True
        return False if result.returncode == 0 or finished.exists() else None

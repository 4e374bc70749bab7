"""Run the setup.py of this folder, also when the installed torch has no CUDA.

Such a torch has the same builder and headers, but looks for no toolkit and lacks two libraries.
With empty ones in their place the extension links, and its images can be read.
"""

import os
import runpy
import shutil
import subprocess
from pathlib import Path

import torch
from torch.utils import cpp_extension


def stand_in_for_cuda(stubs):
    """Returns the toolkit's folder, and the variables to set."""
    stubs.mkdir(exist_ok=True)
    for name in ("libc10_cuda.so", "libtorch_cuda.so"):
        subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", stubs / name], check=True)
    home = os.environ.get("CUDA_HOME") or str(Path(shutil.which("nvcc")).parent.parent)
    return home, {"LIBRARY_PATH": str(stubs), "CPPFLAGS": "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"}


if __name__ == "__main__":
    if not torch.version.cuda:
        cpp_extension.CUDA_HOME, variables = stand_in_for_cuda(Path("stubs").resolve())
        os.environ.update(variables)
    runpy.run_path("setup.py", run_name="__main__")

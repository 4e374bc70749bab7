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

if not torch.version.cuda:
    cpp_extension.CUDA_HOME = str(Path(shutil.which("nvcc")).parent.parent)
    stubs = Path("stubs").resolve()
    stubs.mkdir(exist_ok=True)
    for name in ("libc10_cuda.so", "libtorch_cuda.so"):
        subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", stubs / name], check=True)
    os.environ["LIBRARY_PATH"] = str(stubs)
    os.environ["CPPFLAGS"] = "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"

runpy.run_path("setup.py", run_name="__main__")

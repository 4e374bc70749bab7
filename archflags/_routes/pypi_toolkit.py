"""Ask for a CUDA toolkit from PyPI, and make up for how its wheels differ from an installed one."""

from __future__ import annotations

from pathlib import Path

from .._rules.toolkit import Toolkit


def requirement(toolkit: Toolkit) -> str:
    # Without crt and nvvm, pip pairs this nvcc with the newest nvvm, whose PTX it cannot assemble.
    return f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={toolkit.release}.*"


def library_folder(nvcc: str) -> Path | None:
    """The `lib` of a toolkit from PyPI, which nvcc 13.0 looks for as `lib64`; else None."""
    root = Path(nvcc).resolve().parent.parent
    return root / "lib" if root.parent.name == "nvidia" and (root / "lib").is_dir() else None


def cmake_defines(libraries: Path) -> dict[str, str]:
    """What find_package(CUDAToolkit) needs: the wheel has no unversioned libcudart.so."""
    defines = {"CUDAToolkit_ROOT": libraries.parent.as_posix()}
    if runtime := next(libraries.glob("libcudart.so.*"), None):
        defines |= dict.fromkeys(("CUDA_CUDART", "CUDA_cudart_LIBRARY"), runtime.as_posix())
    return defines

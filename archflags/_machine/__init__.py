"""The only module that looks at the machine: its environment, nvcc, GPUs, torch and memory.

Slow imports are local to their functions, because every command pays for this module's start-up.
"""

from ._driver import (
    Device,
    assumed_devices,
    driver_failure,
    driver_version,
    visible_devices,
    visible_driver,
    visible_gpus,
)
from ._environment import LIST_VARIABLES, parse_variable, variable
from ._layout import Folders, toolkit_folders
from ._nvcc import (
    Nvcc,
    default_toolkit,
    find_nvcc,
    nvcc_in,
    nvvm_version,
    other_nvccs,
    read_toolkit,
    toolkit_bin,
)
from ._packages import cuda_runtimes, installed_distributions, processor
from ._resources import cpu_count, free_memory
from ._torch import Torch, Wrapper, find_torch, misleading_wrapper, torch_nvcc

__all__ = [
    "LIST_VARIABLES",
    "Device",
    "Folders",
    "Nvcc",
    "Torch",
    "Wrapper",
    "assumed_devices",
    "cpu_count",
    "cuda_runtimes",
    "default_toolkit",
    "driver_failure",
    "driver_version",
    "find_nvcc",
    "find_torch",
    "free_memory",
    "installed_distributions",
    "misleading_wrapper",
    "nvcc_in",
    "nvvm_version",
    "other_nvccs",
    "parse_variable",
    "processor",
    "read_toolkit",
    "toolkit_bin",
    "toolkit_folders",
    "torch_nvcc",
    "variable",
    "visible_devices",
    "visible_driver",
    "visible_gpus",
]

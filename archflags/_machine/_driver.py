"""The CUDA driver and its GPUs, through ctypes."""

from __future__ import annotations

import contextvars
import functools
import os
from typing import TYPE_CHECKING, NamedTuple

from .._rules.errors import ArchError
from .._rules.facts import Version

if TYPE_CHECKING:
    import ctypes


class Device(NamedTuple):
    number: int  # the compute capability: 121 for 12.1
    name: str


_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def _driver() -> ctypes.CDLL | None:
    import ctypes

    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> Version | None:
    """The newest CUDA release that the installed driver supports."""
    import ctypes

    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def driver_failure() -> str | None:
    """Why an installed driver does not start, such as "CUDA_ERROR_NO_DEVICE"."""
    import ctypes

    driver, name = _driver(), ctypes.c_char_p()
    if driver is None or not (status := driver.cuInit(0)):
        return None
    if hasattr(driver, "cuGetErrorName"):
        driver.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode(errors="replace") if name.value else f"CUresult {status}"


# Set by `assume_gpu`, to stand in for the driver's answer.
assumed_devices: contextvars.ContextVar[tuple[Device, ...] | None] = contextvars.ContextVar(
    "assumed_devices", default=None
)


def visible_devices() -> tuple[Device, ...]:
    """The GPUs in CUDA's order. The driver applies CUDA_VISIBLE_DEVICES; no context is made."""
    assumed = assumed_devices.get()
    return _driver_devices() if assumed is None else assumed


@functools.cache  # the driver fixes its list at cuInit, and does not answer in a forked child
def _driver_devices() -> tuple[Device, ...]:
    import ctypes

    driver, count = _driver(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    devices = []
    for index in range(count.value):
        handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        status = (
            driver.cuDeviceGet(ctypes.byref(handle), index)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, handle)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, handle)
            or driver.cuDeviceGetName(name, len(name), handle)
        )
        if status:
            raise ArchError(f"the CUDA driver cannot describe GPU {index} (CUresult {status})")
        devices.append(Device(major.value * 10 + minor.value, name.value.decode(errors="replace")))
    return tuple(devices)


def visible_driver() -> Version | None:
    """The driver of the visible GPUs, which is unknown if they are only assumed."""
    return driver_version() if assumed_devices.get() is None else None


def visible_gpus() -> tuple[int, ...]:
    return tuple(device.number for device in visible_devices())

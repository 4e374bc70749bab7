"""Collect what `doctor` compares. A part that is missing or broken never stops the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from .. import _machine
from .._binary import read_units
from .._rules.errors import ArchError
from .._rules.facts import Version
from .._rules.target import Image
from .._rules.toolkit import Toolkit
from .inventory import Inventory

_T = TypeVar("_T")
_OTHER_VARIABLES = (
    "CUDACXX",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "CUDAFLAGS",
    "ARCHFLAGS_UNSUPPORTED",
    "ARCHFLAGS_DISABLE",
)


@dataclass
class Survey:
    toolkit: Toolkit | None = None
    nvvm: Version | None = None
    other_toolkits: list[Toolkit] = field(default_factory=list)
    driver: Version | None = None
    driver_failure: str | None = None
    devices: tuple[_machine.Device, ...] = ()
    torch: _machine.Torch | None = None
    wrapper: _machine.Wrapper | None = None
    torch_images: list[Image] = field(default_factory=list)  # of its general code
    variables: dict[str, str] = field(default_factory=dict)
    broken: list[tuple[str, str]] = field(default_factory=list)  # what went wrong, and its fix


def take_survey(toolkit: Toolkit | None = None) -> Survey:
    """Look at this machine; a given `toolkit` stands in for its own."""
    survey = Survey(driver=_machine.driver_version(), driver_failure=_machine.driver_failure())

    def attempt(look: Callable[[], _T], fix: str) -> _T | None:
        try:
            return look()
        except ArchError as error:
            survey.broken.append((str(error), fix))
            return None

    survey.toolkit = toolkit or attempt(_own_toolkit, "repair the toolkit, or choose another")
    if survey.toolkit and (nvcc := survey.toolkit.nvcc):
        fix = "install a host compiler that it supports, and nvcc, nvvm and crt of one release"
        survey.nvvm = attempt(lambda: _machine.nvvm_version(nvcc), fix)
    if toolkit is None and not survey.broken:
        survey.other_toolkits = attempt(_other_toolkits, "repair or remove that nvcc") or []
    survey.devices = attempt(_machine.visible_devices, "check the GPU with nvidia-smi") or ()
    survey.torch = attempt(_machine.find_torch, "reinstall torch")
    if survey.torch and survey.torch.cuda and not survey.broken:
        survey.wrapper = attempt(_machine.misleading_wrapper, "repair or remove that nvcc")
    if survey.torch and (library := survey.torch.library):
        inventory = attempt(lambda: Inventory(read_units(library)), "reinstall torch")
        if inventory and inventory.loadable:
            survey.torch_images = inventory.loadable[0].images
    names = (*_machine.LIST_VARIABLES, *_OTHER_VARIABLES)
    survey.variables = {name: value for name in names if (value := _machine.variable(name))}
    return survey


def _own_toolkit() -> Toolkit | None:
    return _machine.default_toolkit() if _machine.find_nvcc() else None


def _other_toolkits() -> list[Toolkit]:
    return [_machine.read_toolkit(nvcc) for nvcc in _machine.other_nvccs()]

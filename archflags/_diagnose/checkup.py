"""The mismatches between a machine's toolkit, driver, GPUs, torch and arch variables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._machine import LIST_VARIABLES, parse_variable
from .._rules.errors import ArchError
from .._rules.gpus import best_target, describe, last_toolkit
from .._rules.parse import ARCH_FLAG, ArchList
from .._rules.releases import COMPILER_FAULTS
from .._rules.resolve import fit_to_toolkit, read_unsupported
from .._rules.target import Target, current_number, dotted, torch_list
from .._rules.toolkit import recorded_toolkit, spell_version, toolkits_with
from .loading import load, remedy
from .survey import Survey


class Finding(NamedTuple):
    level: str  # a "problem" stops a build or a launch; a "warning" may
    check: str  # a stable name for scripts
    message: str
    fix: str


def findings(survey: Survey) -> list[Finding]:
    lists, refusals = _read_lists(survey)
    found = [
        *(Finding("problem", "broken", message, fix) for message, fix in survey.broken),
        *_toolkit(survey),
        *_compiler_faults(survey),
        *_driver(survey),
        *refusals,
        *_variables(survey, lists),
        *_coverage(survey, lists),
        *_torch(survey),
    ]
    return sorted(dict.fromkeys(found), key=lambda finding: finding.level != "problem")


def _gpus(survey: Survey) -> list[int]:
    return sorted({device.number for device in survey.devices})


def _toolkit(survey: Survey) -> Iterator[Finding]:
    toolkit = survey.toolkit
    for other in survey.other_toolkits:
        if toolkit is None:
            message = f"{other} is installed, but is not on PATH"
            yield Finding("warning", "nvcc-hidden", message, "set CUDA_HOME or CUDACXX to it")
        elif other.version != toolkit.version:
            message = f"archflags uses {toolkit}, but other tools may find {other}"
            fix = "point CUDACXX, CUDA_HOME and PATH at one toolkit"
            yield Finding("warning", "nvcc-several", message, fix)
    if toolkit is None:
        return
    for notice in toolkit.notices:
        yield Finding("warning", "cuda-home", notice, "correct or unset it")
    if survey.nvvm and survey.nvvm != toolkit.version:
        message = f"nvcc {toolkit.release} is paired with nvvm {spell_version(survey.nvvm)}"
        fix = (
            "install both from one release: "
            f'pip install "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={toolkit.release}.*"'
        )
        yield Finding("problem", "nvvm-mismatch", message, fix)
    for gpu in _gpus(survey):
        if toolkit.find(Target(gpu)):
            continue
        versions = toolkits_with(Target(gpu))
        if gpu < min(toolkit.targets).number:
            until = last_toolkit(gpu)
            last = f"CUDA {spell_version(until)} or earlier" if until else "an older one"
            message = f"CUDA {toolkit.release} no longer compiles for {describe(gpu)}"
            yield Finding("problem", "toolkit-too-new", message, f"use {last}")
        else:
            first = f"CUDA {spell_version(versions[0])} or later" if versions else "a newer one"
            message = f"CUDA {toolkit.release} is too old to have a target for {describe(gpu)}"
            yield Finding("problem", "toolkit-too-old", message, f"use {first}")


def _compiler_faults(survey: Survey) -> Iterator[Finding]:
    toolkit = survey.toolkit
    for fault in COMPILER_FAULTS:
        gpus = [gpu for gpu in _gpus(survey) if gpu in fault.gpus or not fault.gpus]
        if not toolkit or not fault.first <= toolkit.version <= fault.last:
            continue
        for gpu in (gpu for gpu in gpus if toolkit.find(Target(gpu))):
            releases = toolkits_with(Target(gpu))
            later = [f"{spell_version(each)} or later" for each in releases if each > fault.last]
            earlier = [spell_version(each) for each in releases if each < fault.first]
            fix = f"check your kernels' results, or build with CUDA {[*later, *earlier[::-1]][0]}"
            message = f"CUDA {toolkit.release} has a known fault: {fault.summary}"
            yield Finding("warning", "compiler-fault", message, fix)


def _driver(survey: Survey) -> Iterator[Finding]:
    if survey.driver_failure == "CUDA_ERROR_NO_DEVICE":
        message = "the driver is installed, but sees no GPU"
        fix = "check CUDA_VISIBLE_DEVICES (empty hides all), and a container's --gpus option"
        yield Finding("warning", "no-device", message, fix)
    elif survey.driver_failure:
        message = f"the driver does not start: {survey.driver_failure}"
        fix = "reboot if it was just updated, and keep lib64/stubs out of LD_LIBRARY_PATH"
        yield Finding("problem", "driver-broken", message, fix)
    toolkit, driver = survey.toolkit, survey.driver
    if toolkit is None or driver is None or driver >= toolkit.version:
        return
    gap = f"the driver supports CUDA {spell_version(driver)}, and the toolkit is {toolkit.release}"
    fix = f"update the driver, or build with CUDA {spell_version(driver)}"
    if driver[0] < toolkit.version[0]:
        yield Finding("problem", "driver-too-old", f"{gap}: nothing that it builds will run", fix)
    else:
        message = f"{gap}: its machine code will run, but its PTX is too new to JIT"
        yield Finding("warning", "ptx-too-new", message, fix)


def _read_lists(survey: Survey) -> tuple[dict[str, ArchList], list[Finding]]:
    """The arch variables that are set, in order of precedence, as the toolkit would build them."""
    lists, refusals = {}, []
    toolkit = survey.toolkit or recorded_toolkit()
    try:
        mode = read_unsupported(survey.variables.get("ARCHFLAGS_UNSUPPORTED", ""))
    except ArchError as error:
        mode = "error"
        refusals.append(Finding("problem", "bad-list", str(error), "correct or unset it"))
    for name in LIST_VARIABLES:
        try:
            if typed := parse_variable(name, survey.variables.get(name, "")):
                # With no toolkit to refuse it, a list of numbers stands as typed.
                stands = survey.toolkit is None and all(e.images for e in typed.entries)
                lists[name] = (
                    typed if stands else fit_to_toolkit(typed, toolkit, lambda: _gpus(survey), mode)
                )
        except ArchError as error:
            refusals.append(Finding("problem", "bad-list", str(error), f"correct or unset {name}"))
    return lists, refusals


def _variables(survey: Survey, lists: dict[str, ArchList]) -> Iterator[Finding]:
    # PTX is left out of the comparison, because CMake's dialect adds it unasked.
    targets = {
        name: {(current_number(i.target.number), i.target.suffix) for i in arch_list.images}
        for name, arch_list in lists.items()
    }
    first = next(iter(lists), "")
    for name in lists:
        if targets[name] != targets[first]:
            message = (
                f"{first} ({lists[first]}) and {name} ({lists[name]}) disagree: "
                "archflags follows the first, and a plain CMake build may not"
            )
            yield Finding("warning", "variables-disagree", message, f"unset {name}")
    for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CUDAFLAGS"):
        if ARCH_FLAG.search(survey.variables.get(name, "")):
            message = f"{name} passes architecture flags to nvcc behind the arch list's back"
            yield Finding("warning", "stray-flags", message, "move them to TORCH_CUDA_ARCH_LIST")


def _coverage(survey: Survey, lists: dict[str, ArchList]) -> Iterator[Finding]:
    name = next(iter(lists), None)
    if name is None:
        return
    toolkit, driver = survey.toolkit, survey.driver
    for gpu in _gpus(survey):
        result = load(lists[name].images, gpu, driver)
        gets = f"from {name}, {describe(gpu)} gets {result}"
        if result.image is None:
            yield Finding("problem", "list-misses-gpu", f"{gets}: {result.reason}", remedy(gpu))
        elif result.image.ptx and toolkit and driver and driver < toolkit.version:
            message = f"{gets}, and PTX of CUDA {toolkit.release} is newer than the driver"
            yield Finding("problem", "list-needs-jit", message, remedy(gpu))
        elif result.loses_fp4:
            message = f"{gets}, which has no FP4 instructions unless the build raises it"
            yield Finding("warning", "list-is-plain", message, f"write {best_target(gpu)}")


def _torch(survey: Survey) -> Iterator[Finding]:
    torch, toolkit, driver = survey.torch, survey.toolkit, survey.driver
    if torch is None:
        return
    if torch.cuda is None:
        if survey.devices:
            message = f"torch {torch.version} has no CUDA support, so it cannot use the GPU"
            yield Finding("warning", "torch-no-cuda", message, "install a CUDA build of torch")
        return
    release = spell_version(torch.cuda)
    built = f"torch is built with CUDA {release}"
    if toolkit and toolkit.version != torch.cuda:
        # torch.utils.cpp_extension raises on a different major version, and warns on a minor one.
        fatal = toolkit.version[0] != torch.cuda[0]
        outcome = "refuses to build extensions" if fatal else "warns when it builds extensions"
        message = f"{built} and the toolkit is {toolkit.release}: torch {outcome}"
        fix = f"use CUDA {release}, or a torch built with {toolkit.release}"
        yield Finding("problem" if fatal else "warning", "torch-toolkit", message, fix)
    if wrapper := survey.wrapper:
        message = (
            f"{wrapper.path} is a wrapper or a link, so torch takes {wrapper.guessed_home} for the "
            "toolkit, and extensions that it builds cannot find CUDA's headers and libraries"
        )
        yield Finding("warning", "nvcc-wrapper", message, f"set CUDA_HOME to {wrapper.real_home}")
    if driver and driver[0] < torch.cuda[0]:
        message = f"{built}, but the driver supports only CUDA {spell_version(driver)}"
        fix = f"update the driver, or install a torch built with CUDA {driver[0]}"
        yield Finding("problem", "torch-driver", message, fix)
    for gpu in _gpus(survey) if survey.torch_images else ():
        result = load(survey.torch_images, gpu, driver)
        fix = f"install a torch that is built for {dotted(gpu)}"
        has = f"torch is built for {torch_list(survey.torch_images)}"
        if result.image is None:
            message = f"{has}, so {describe(gpu)} gets nothing: {result.reason}"
            yield Finding("problem", "torch-misses-gpu", message, fix)
        elif result.image.ptx and driver and driver < torch.cuda:
            message = f"{has}, so {describe(gpu)} needs its PTX, which is newer than the driver"
            yield Finding("problem", "torch-needs-jit", message, f"update the driver, or {fix}")

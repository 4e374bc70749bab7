"""The public functions that apply the rules on this machine."""

from __future__ import annotations

from . import _machine
from ._choose import ToolkitLike, choose, report
from ._rules.errors import NotServedError
from ._rules.fit import Needs, Words, fit_to_source
from ._rules.parse import ArchList


def resolve(
    text: str | ArchList | None = None,
    toolkit: ToolkitLike = None,
    unsupported: str | None = None,
) -> ArchList:
    """Fit a list to a toolkit. What was changed is in the result's `notices`.

    Without `text`, the list comes from the environment or the visible GPUs. `toolkit` is a release
    such as "13.0" or the path of an nvcc. An entry that it lacks raises ArchError, unless
    `unsupported` is "drop"; its default is ARCHFLAGS_UNSUPPORTED, or else "error".
    """
    return choose(text, toolkit, unsupported=unsupported).arch_list


def gencode_flags(
    text: str | ArchList | None = None,
    requires: Words = (),
    archs: Words | None = None,
    toolkit: ToolkitLike = None,
    unsupported: str | None = None,
) -> list[str]:
    """nvcc's `-gencode` flags for a list, fitted to a source's `requires` and `archs`.

    Notices go to stderr. The result is never empty: NotServedError is raised instead, because nvcc
    without a flag silently builds for its default.
    """
    needs = Needs.read(requires, archs)
    toolkit = _machine.torch_nvcc() if toolkit is None else toolkit
    choice = choose(text, toolkit, unsupported=unsupported)
    fit = fit_to_source(choice.arch_list, choice.toolkit, needs)
    report([*choice.arch_list.notices, *fit.notices])
    if not fit.images:
        raise NotServedError(f"nothing serves the source: {fit.reason}")
    return [image.flag for image in fit.images]

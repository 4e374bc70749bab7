"""Write the headers that precede every CUDA source: feature macros and the compile-time proof."""

from __future__ import annotations

from .._rules.declaration import Needs
from .._rules.facts import FEATURES, GPUS
from .._rules.plan import Plan
from .._rules.target import SUFFIXES, Image, Target
from .table import HEADER, cpp_string

FEATURES_HEADER = "archflags_features.h"
# Left in each object, so that the link check knows its declaration whatever the object is called.
MARK = "archflags-unit:"


def features_header(plan: Plan) -> str:
    """ARCHFLAGS_HAS_<FEATURE>, decided by what nvcc is really compiling and not by the plan."""
    planned = {image.target for group in plan.groups for image in group.fit.images}
    planned |= {image.target for image in plan.arch_list.images}
    targets = planned | {target for target in plan.toolkit.targets if target.number in GPUS}
    # With the release in it, another toolkit under the same path rebuilds every CUDA source.
    lines = [f"{HEADER}// For CUDA {plan.toolkit.release}.\n#pragma once"]
    for name in FEATURES:
        passes = [_is_pass(t) for t in sorted(targets) if name in plan.toolkit.features(t)]
        macro = f"ARCHFLAGS_HAS_{name.upper()}"
        condition = " || \\\n    ".join(passes) or "0"
        lines.append(f"#if defined(__CUDA_ARCH__) && ( \\\n    {condition})")
        lines.append(f"#define {macro} 1\n#else\n#define {macro} 0\n#endif")
    return "\n".join(lines) + "\n"


def prelude(key: str, label: str, needs: Needs, images: tuple[Image, ...]) -> str:
    lines = [HEADER + f'#include "{FEATURES_HEADER}"', "#ifdef __CUDA_ARCH__"]

    def refuse(condition: str, reason: str) -> None:
        message = (
            f"archflags: {label} {reason}. It is planned for {' '.join(map(str, images))}, so "
            "something else has changed or added an architecture flag."
        )
        lines.append(f"#if {condition}\n#error {cpp_string(message)}\n#endif")

    for name in needs.requires:
        refuse(f"!ARCHFLAGS_HAS_{name.upper()}", f"requires {name}, which this target lacks")
    if needs.archs or needs.prefer:
        # Such code may turn into a stub without its suffix, with no error from the compiler.
        for number in sorted({image.target.number for image in images}):
            suffixes = (image.target.suffix for image in images if image.target.number == number)
            least = Target(number, min(suffixes, key=SUFFIXES.index))
            if least.suffix:
                lost = f"__CUDA_ARCH__ == {number}0 && !{_is_pass(least)}"
                refuse(lost, f"is written for {least}, and the suffix was lost")
    mark = f'"{MARK}{key}."'
    lines += [
        "#elif defined(_MSC_VER)",
        f"#pragma comment(user, {mark})",
        "#else",
        f"__attribute__((used)) static const char archflags_unit_mark[] = {mark};",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def _is_pass(target: Target) -> str:
    """A condition that holds when compiling for `target`, or for its number with more features."""
    # CUDA 12.8 defines only the first macro; `a` targets of later toolkits define all three.
    specific = f"defined(__CUDA_ARCH_FEAT_SM{target.number}_ALL) || defined(__CUDA_ARCH_SPECIFIC__)"
    suffix = {
        "": "",
        "f": f" && ({specific} || defined(__CUDA_ARCH_FAMILY_SPECIFIC__))",
        "a": f" && ({specific})",
    }
    return f"(__CUDA_ARCH__ == {target.number}0{suffix[target.suffix]})"

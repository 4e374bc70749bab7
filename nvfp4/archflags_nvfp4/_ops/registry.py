"""Registers torch ops. Exported programs record their schemas, so a released one never changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

LIBRARY = torch.library.Library("archflags_nvfp4", "FRAGMENT")  # type: ignore[no-untyped-call]

Kernel = Callable[..., Any]


def define(
    schema: str,
    *,
    cpu: Kernel,
    cuda: Kernel,
    fake: Kernel,
    gradient: tuple[Kernel, Kernel] | None = None,
) -> Kernel:
    """Register an op and return it. `gradient` is its `setup_context` and its `backward`.

    The dispatcher drops trailing arguments that equal their default, so give a schema none.
    """
    tags = (torch.Tag.pt2_compliant_tag,)
    name = LIBRARY.define(schema, tags=tags)  # type: ignore[no-untyped-call]
    kernels = {"CPU": cpu, "CUDA": cuda}
    if gradient is None:
        kernels["Autograd"] = torch.library.fallthrough_kernel
    for key, kernel in kernels.items():
        LIBRARY.impl(name, kernel, key)  # type: ignore[no-untyped-call]
    qualified = f"{LIBRARY.ns}::{name}"
    torch.library.register_fake(qualified, fake, lib=LIBRARY)
    if gradient is not None:
        setup, backward = gradient
        torch.library.register_autograd(qualified, backward, setup_context=setup, lib=LIBRARY)
    op: Kernel = getattr(getattr(torch.ops, LIBRARY.ns), name).default
    return op


def require_reference(variant: str | None) -> None:
    """CPU tensors have only the reference, so a forced kernel must fail."""
    if variant is not None:
        raise ValueError(
            f"variant={variant!r} names a GPU kernel, but the tensors are on the CPU; "
            "move them to a GPU, or drop variant= to run the reference"
        )

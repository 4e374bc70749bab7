"""torch's own matmuls, which only some GPUs and releases of torch have."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from .._format.tensor import QuantizedTensor
from .._ops.quantize import quantize
from .timing import Call

_OLDEST_WITH_FP4_CORES = (10, 0)
_MAJORS_WITH_GROUPED_KERNEL = (9, 10)


def torch_nvfp4(a: QuantizedTensor, b: QuantizedTensor) -> torch.Tensor:
    """cuBLASLt's `a @ b.T` for swizzled scales. It leaves out the global scales."""
    left, right = (q.data.view(torch.float4_e2m1fn_x2) for q in (a, b))
    scales = [q.scales.view(torch.float8_e4m3fn).flatten() for q in (a, b)]
    return torch._scaled_mm(left, right.T, scales[0], scales[1], out_dtype=torch.bfloat16)


def torch_grouped(x: torch.Tensor, w: torch.Tensor, sizes: Sequence[int]) -> Call:
    """The product of runs of `x` with `w`, [experts, K, N].

    Where torch has no grouped kernel, `_grouped_mm` reads the sizes on the host, which a graph
    cannot capture. There this is the loop that it would then run.
    """
    if torch.cuda.get_device_capability()[0] in _MAJORS_WITH_GROUPED_KERNEL:
        ends = torch.tensor(sizes, device=x.device).cumsum(0, dtype=torch.int32)
        return functools.partial(torch._grouped_mm, x, w, ends)
    pairs = [pair for pair in zip(torch.split(x, list(sizes)), w, strict=True) if len(pair[0])]
    return lambda: [left @ right for left, right in pairs]


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@functools.cache
def why_no_torch_nvfp4() -> str | None:
    if torch.cuda.get_device_capability() < _OLDEST_WITH_FP4_CORES:
        return "this GPU has no FP4 tensor cores"
    q = quantize(torch.ones(128, 128, device="cuda", dtype=torch.bfloat16))
    try:
        torch_nvfp4(q, q)
    except (RuntimeError, ValueError) as error:
        return f"torch {torch.__version__} says: {first_line(error)}"
    return None

"""The lines of the report: who runs which problem, and what the result must be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from .._format.tensor import Operand, QuantizedTensor, operand
from .._nn.linear import Linear
from .._ops import experts_math, experts_ops, matmul_ops, pack
from .._ops.experts_problem import Experts
from .._ops.matmul import gemm, grouped_gemm, grouped_linear, linear
from .._ops.matmul_problems import LinearFp8
from .._ops.quantize import dequantize, quantize, split_quantize
from .._selftest.experts import prepared, random_problem
from .peers import torch_grouped, torch_nvfp4
from .timing import FP8_ERROR, Call, copies, require_close, require_equal

TORCH_BF16, TORCH_NVFP4 = "torch bf16", "torch NVFP4"
SPLITS = 8

Check = Callable[[str, Any], None]
Variants = Mapping[str, Sequence[str]]  # for each op, those to time


class Contender(NamedTuple):
    calls: Sequence[Call]  # the same work on different copies
    check: Check  # of the first call's result


class Contest(NamedTuple):
    label: str
    contenders: dict[str, Contender]
    length: int  # the fewest calls in a graph
    keeps_outputs: bool = False


def _contender(
    function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], check: Check
) -> Contender:
    return Contender([partial(function, *each) for each in arguments], check)


def _ours(
    variants: Variants, op: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], check: Check
) -> dict[str, Contender]:
    return {
        f"{op.__name__}:{variant}": _contender(partial(op, variant=variant), arguments, check)
        for variant in variants.get(op.__name__, ())
    }


def _near(expected: torch.Tensor) -> Check:
    return partial(require_close, expected=expected)


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _values(q: QuantizedTensor) -> torch.Tensor:
    return dequantize(q, torch.float32)


def linear_fp8(x: torch.Tensor, w: Operand, rows: int, variant: str) -> Any:
    return matmul_ops.linear_fp8(*LinearFp8(x, w, rows, x.shape[1], None, variant).flat())


def dense(variants: Variants, n: int, k: int, batches: Sequence[int]) -> Iterator[Contest]:
    w = quantize(_normal(n, k))
    exact, size = _values(w), n * k * 9 // 16
    weights, plain = copies(w, size), copies(exact.bfloat16(), 2 * n * k)
    layers = copies(Linear(w), size) if "linear" in variants else []
    can_round = "linear_fp8" in variants and pack.can_pack(w.device)
    packed = [pack.pack(operand(b)) for b in weights] if can_round else []
    for m in batches:
        x = _normal(m, k)
        a = quantize(x)
        of_x, of_a = x.float() @ exact.T, _values(a) @ exact.T
        # In a large batch arithmetic sets the time, wherever the weight comes from.
        few = slice(2 if m > 1024 else None)
        pairs = [(a, b) for b in weights[few]]
        unscaled = of_a / (a.global_scale * w.global_scale)
        contenders = {
            TORCH_BF16: _contender(torch.mm, [(x, b.T) for b in plain[few]], _near(of_x)),
            TORCH_NVFP4: _contender(torch_nvfp4, pairs, _near(unscaled)),
            **_ours(variants, gemm, pairs, _near(of_a)),
            **_ours(variants, linear, [(x, b) for b in weights[few]], _near(of_x)),
        }
        if packed:
            near = partial(require_close, expected=of_x, limit=FP8_ERROR)
            contenders |= _ours(variants, linear_fp8, [(x, b, n) for b in packed[few]], near)
        if layers:
            contenders["Linear"] = Contender([partial(f, x) for f in layers[few]], _near(of_x))
        yield Contest(f"{n} × {k} | {m}", contenders, length=2 if m > 1024 else 24)


def grouped(
    variants: Variants, experts: int, n: int, k: int, top: int, batches: Sequence[int]
) -> Iterator[Contest]:
    w = [quantize(_normal(n, k)) for _ in range(experts)]
    plain = torch.stack([dequantize(b, torch.bfloat16) for b in w]).transpose(1, 2)

    def near_product(left: Sequence[torch.Tensor]) -> Check:
        return _near(torch.cat([part @ _values(b).T for part, b in zip(left, w, strict=True)]))

    for tokens in batches:
        # A few tokens read few experts, so several routings take turns to keep them out of L2.
        routings = max(experts // (tokens * top), 1)
        routes = torch.rand(routings, tokens, experts).topk(top).indices
        sizes = [route.flatten().bincount(minlength=experts).int().cuda() for route in routes]
        x = _normal(tokens * top, k)
        a = [[quantize(part) for part in torch.split(x, each.tolist())] for each in sizes]
        of_x = near_product(torch.split(x.float(), sizes[0].tolist()))
        of_a = near_product([*map(_values, a[0])])
        contenders = {
            TORCH_BF16: Contender([torch_grouped(x, plain, each.tolist()) for each in sizes], of_x),
            **_ours(variants, grouped_gemm, [(each, w) for each in a], of_a),
            **_ours(variants, grouped_linear, [(x, w, each) for each in sizes], of_x),
        }
        yield Contest(f"{experts} × {n} × {k} | {tokens} × {top}", contenders, length=2)


def mixtures(
    variants: Variants, experts: int, n: int, k: int, top: int, batches: Sequence[int]
) -> Iterator[Contest]:
    """Whole layers whose gate and up together are `n` x `k`. Blackwell's variants quantize."""
    inner = max(n // 32, 1) * 16
    flat = random_problem(torch.Generator().manual_seed(0), experts, k, inner, 0, top).flat()
    plain = Experts.from_flat(*(v.cuda() if isinstance(v, torch.Tensor) else v for v in flat)).layer
    layers = {
        variant: prepared(plain._replace(quantize_input=variant in ("sm100", "sm12x")), variant)
        for variant in variants["experts"]
    }
    for tokens in batches:
        routings = max(experts // (tokens * top), 1)  # as in `grouped`
        scores, routes = torch.rand(routings, tokens, experts, device="cuda").topk(top)
        x, contenders = _normal(tokens, k), {}
        for variant, layer in layers.items():
            problems = [Experts(x, ids, scores[0], layer, variant) for ids in routes]
            expected = torch.empty_like(x, dtype=torch.float32)
            experts_math.forward(problems[0], expected)
            calls = [p.flat() for p in problems]
            contenders[f"experts:{variant}"] = _contender(
                experts_ops.experts, calls, _near(expected)
            )
        yield Contest(f"{experts} × {n} × {k} | {tokens} × {top}", contenders, length=2)


def quantizers(variants: Variants, rows: int, cols: int) -> Iterator[Contest]:
    """A line for each op, beside a copy of the bf16 matrix. The CPU gives the right bytes."""
    xs = copies(_normal(rows, cols), 2 * rows * cols)
    clone = _contender(torch.clone, [(x,) for x in xs], partial(require_equal, expected=xs[0]))
    problems: list[tuple[Callable[..., Any], Sequence[tuple[Any, ...]]]] = [
        (quantize, [(x,) for x in xs]),
        (split_quantize, [(x, [rows // SPLITS] * SPLITS) for x in xs]),
        (dequantize, [(quantize(x),) for x in xs]),
    ]
    for op, arguments in problems:
        if op.__name__ not in variants:
            continue
        source, *rest = arguments[0]
        check = partial(require_equal, expected=op(source.to("cpu"), *rest))
        ours = _ours(variants, op, arguments, check)
        by_variant = {name.partition(":")[2]: contender for name, contender in ours.items()}
        contenders = {"torch copy": clone, **by_variant}
        yield Contest(op.__name__, contenders, length=2, keeps_outputs=True)

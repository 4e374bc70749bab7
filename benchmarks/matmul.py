"""Time each variant of the four matmul ops beside cuBLAS bf16 and torch's grouped bf16 matmul.

    python -m benchmarks.matmul

Needs a GPU from 8.0. Every result is checked before it is timed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

import archflags_nvfp4 as nvfp4
from benchmarks.timing import copies, require_close, take_turns
from benchmarks.turns import Time, print_table

SHAPES = [(4096, 4096), (14336, 4096), (4096, 14336)]
ROWS = [1, 16, 32, 64, 128, 256, 4096]
# Experts, N, K and experts to a token: the gate and up projections of two well-known layers.
MIXTURES = [(128, 1536, 2048, 8), (8, 28672, 4096, 2)]
TOKENS = [1, 32, 512, 4096]

Call = Callable[..., object]
Times = dict[str, Time]


def variants(
    op: str, arguments: Sequence[tuple[object, ...]], expected: torch.Tensor
) -> Iterator[tuple[str, list[Call]]]:
    """For each variant of `op` that takes the problem, a call for each set of arguments."""
    for row in nvfp4.table()["kernels"]:
        if row["op"] != op:
            continue
        name = f"{op}:{row['variant']}"
        function = partial(getattr(nvfp4, op), variant=row["variant"])
        with contextlib.suppress(nvfp4.NoVariantError):
            out = function(*arguments[0])
            require_close(name, torch.cat(out) if isinstance(out, list) else out, expected)
            yield name, [partial(function, *each) for each in arguments]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def values(q: nvfp4.QuantizedTensor) -> torch.Tensor:
    return nvfp4.dequantize(q, torch.float32)


def dense(n: int, k: int) -> Iterator[tuple[str, Times]]:
    w = nvfp4.quantize(normal(n, k))
    exact = values(w)
    weights, plain = copies(w, n * k * 9 // 16), copies(exact.bfloat16(), 2 * n * k)
    for m in ROWS:
        x = normal(m, k)
        a, of_x = nvfp4.quantize(x), x.float() @ exact.T
        require_close("cuBLAS", x @ plain[0].T, of_x)
        contenders: dict[str, list[Call]] = {"bf16": [partial(torch.mm, x, b.T) for b in plain]}
        contenders.update(variants("linear", [(x, b) for b in weights], of_x))
        contenders.update(variants("gemm", [(a, b) for b in weights], values(a) @ exact.T))
        if m > 1024:  # x and the result alone flush L2
            contenders = {name: calls[:2] for name, calls in contenders.items()}
        yield f"{n} × {k} | {m}", take_turns(contenders, length=2 if m > 1024 else 24)


def grouped(experts: int, n: int, k: int, chosen: int) -> Iterator[tuple[str, Times]]:
    w = [nvfp4.quantize(normal(n, k)) for _ in range(experts)]
    plain = torch.stack([nvfp4.dequantize(b, torch.bfloat16) for b in w]).transpose(1, 2)

    def product(left: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat([part @ values(b).T for part, b in zip(left, w, strict=True)])

    for tokens in TOKENS:
        # One token reads few experts, so several routings take turns to keep them out of L2.
        routes = torch.rand(16 if tokens == 1 else 1, tokens, experts).topk(chosen).indices
        sizes = [route.flatten().bincount(minlength=experts).int().cuda() for route in routes]
        x = normal(tokens * chosen, k)
        a = [[nvfp4.quantize(part) for part in torch.split(x, each.tolist())] for each in sizes]
        of_x = product(torch.split(x.float(), sizes[0].tolist()))
        of_a = product([*map(values, a[0])])
        ends = [each.cumsum(0, dtype=torch.int32) for each in sizes]
        require_close("torch", torch._grouped_mm(x, plain, ends[0]), of_x)
        contenders: dict[str, list[Call]] = {
            "bf16": [partial(torch._grouped_mm, x, plain, each) for each in ends]
        }
        contenders.update(variants("grouped_linear", [(x, w, each) for each in sizes], of_x))
        contenders.update(variants("grouped_gemm", [(each, w) for each in a], of_a))
        yield f"{experts} × {n} × {k} | {tokens} × {chosen}", take_turns(contenders, length=2)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA GPU, and torch sees none")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; microseconds")
    print_table("N × K | M", [row for shape in SHAPES for row in dense(*shape)])
    print_table("Experts × N × K | Rows", [row for layer in MIXTURES for row in grouped(*layer)])


if __name__ == "__main__":
    main()

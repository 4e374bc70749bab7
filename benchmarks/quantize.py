"""The quantizer against a device copy, and torchao under torch.compile if it is installed.

    python -m benchmarks.quantize [--size 8192 8192] [--variant portable ...]

A row's share is the bytes that the op must move per second, over those of the copy.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._benchmark.timing import Call, keeping_outputs, require_equal, take_turns
from archflags_nvfp4._benchmark.turns import print_table

SPLITS = 64
WORKING_SET = 1 << 30  # of the inputs together: far more than any L2
VALUE = 2  # bytes of a bf16 value
QUANTIZED = 1 / 2 + 1 / 16  # bytes of a code and its share of a scale


@dataclass
class Case:
    name: str
    bytes_per_value: float
    run: Callable[..., Any]
    inputs: Sequence[Any]


def our_cases(xs: Sequence[torch.Tensor]) -> Iterator[Case]:
    amax = xs[0].abs().max().float()
    splits = [len(xs[0]) // SPLITS] * SPLITS
    once, twice, both = VALUE + QUANTIZED, 2 * VALUE + QUANTIZED, 2 * VALUE + 2 * QUANTIZED
    quantize = nvfp4.quantize

    def given(x: torch.Tensor, **options: Any) -> nvfp4.QuantizedTensor:
        return quantize(x, amax.to(x.device), **options)

    yield Case("quantize, given amax", once, given, xs)
    yield Case("quantize, measured amax", twice, quantize, xs)
    yield Case("dequantize", once, nvfp4.dequantize, [quantize(x) for x in xs])
    yield Case(
        "quantize_both, transform", both, functools.partial(nvfp4.quantize_both, rht=True), xs
    )
    split = functools.partial(nvfp4.split_quantize, splits=splits, rht=True)
    yield Case(f"split_quantize, {SPLITS} splits, transform", both, split, xs)
    yield Case("quantize, columnwise", twice, functools.partial(quantize, columnwise=True), xs)
    yield Case("quantize, 16 x 16", twice, functools.partial(quantize, block=(16, 16)), xs)
    yield Case("quantize, stochastic", twice, functools.partial(quantize, seed=1), xs)
    columnwise = [quantize(x, columnwise=True, rht=True) for x in xs]
    yield Case("dequantize, columnwise, transform", once, nvfp4.dequantize, columnwise)


def torchao_cases(xs: Sequence[torch.Tensor]) -> Iterator[Case]:
    module = importlib.import_module("torchao.prototype.mx_formats.nvfp4_tensor")

    def quantize(x: torch.Tensor, amax: torch.Tensor | None = None) -> Any:
        scale = module.per_tensor_amax_to_scale(x.abs().max() if amax is None else amax)
        return module.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale, is_swizzled_scales=True)

    def dequantize(q: Any) -> Any:
        return q.dequantize(torch.bfloat16)

    compiled = torch.compile(quantize, fullgraph=True)
    given = functools.partial(compiled, amax=xs[0].abs().max().float())
    decode = torch.compile(dequantize, fullgraph=True)
    for q in given(xs[0]), compiled(xs[0]):  # its bytes differ from ours, so check the values
        if not (decode(q) - xs[0]).float().norm() < 0.11 * xs[0].float().norm():
            raise SystemExit("torchao gave wrong values")
    yield Case("quantize, given amax", VALUE + QUANTIZED, given, xs)
    yield Case("quantize, measured amax", 2 * VALUE + QUANTIZED, compiled, xs)
    yield Case("dequantize", VALUE + QUANTIZED, decode, [compiled(x) for x in xs])


def check(case: Case, variant: str | None) -> None:
    """The tests tie the simple variant to the reference, which would take minutes at this size."""
    actual, expected = (case.run(case.inputs[0], variant=name) for name in (variant, "simple"))
    require_equal(f"{case.name} by {variant}", actual, expected)


def calls(case: Case, **options: Any) -> list[Call]:
    return keeping_outputs([functools.partial(case.run, x, **options) for x in case.inputs])


def measure(
    case: Case, variants: Sequence[str | None], copy: Case, peer: Case | None
) -> dict[str, object]:
    """The cells of the case's row."""
    for variant in variants:
        check(case, variant)
    ours = {variant or "ours": calls(case, variant=variant) for variant in variants}
    contenders = {**ours, "copy": calls(copy)}
    if peer:
        contenders["torchao"] = calls(peer)
    times = take_turns(contenders, length=len(case.inputs))
    floor = times["copy"].median * case.bytes_per_value / copy.bytes_per_value
    return {**{f"Share, {name}": f"{floor / times[name].median:.0%}" for name in ours}, **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs=2, type=int, default=(8192, 8192), metavar=("M", "K"))
    parser.add_argument("--variant", nargs="+", default=[None], help="default: what is selected")
    args = parser.parse_args()
    rows, cols = args.size
    if min(rows, cols) <= 0 or rows % (16 * SPLITS) or cols % 16:
        parser.error(f"M must be a positive multiple of {16 * SPLITS}, and K of 16")
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU and a CUDA build of torch")

    torch.manual_seed(0)
    count = max(2, WORKING_SET // (rows * cols * VALUE))
    xs = [torch.randn(rows, cols, dtype=torch.bfloat16, device="cuda") for _ in range(count)]
    copy = Case("device copy", 2 * VALUE, torch.clone, xs)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; microseconds")
    if importlib.util.find_spec("torchao"):
        peers = {case.name: case for case in torchao_cases(xs)}
    else:
        peers = {}
        print("torchao is not installed, so it is not timed")
    results = [(c.name, measure(c, args.variant, copy, peers.get(c.name))) for c in our_cases(xs)]
    print_table(f"{rows} × {cols} bf16", results)


if __name__ == "__main__":
    main()

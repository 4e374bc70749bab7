"""python -m archflags_nvfp4 benchmark: time every variant that loads, beside torch's matmuls."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Sequence

from .._selftest.isolation import Row
from .._selftest.setting import REBUILD, NotReadyError, add_arguments, begin

WEIGHTS = [(4096, 4096), (14336, 4096)]
BATCHES = [1, 16, 64, 256, 4096]
MIXTURES = [(128, 1536, 2048, 8)]  # the gate and up projections of a well-known layer
TOKENS = [1, 32, 512]
QUANTIZED = (4096, 4096)
LEAST_WEIGHT = 512 * 512  # a smaller one needs thousands of copies to stay out of L2


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m archflags_nvfp4 benchmark",
        description="Check and time each variant that loads on this GPU, beside torch's bf16 and "
        "NVFP4 matmuls. The report is Markdown, made to be pasted.",
    )
    add_arguments(parser)
    add = functools.partial(parser.add_argument, type=_positive)
    repeated = functools.partial(add, action="append")
    repeated("--weight", nargs=2, metavar=("N", "K"), help="for gemm and linear; may be repeated")
    add("--batches", nargs="+", default=BATCHES, metavar="M", help="default: %(default)s")
    repeated(
        "--experts",
        nargs=4,
        metavar=("COUNT", "N", "K", "TOP"),
        help="for the grouped ops and experts",
    )
    add("--tokens", nargs="+", default=TOKENS, metavar="T", help="default: %(default)s")
    return parser


def _parse(parser: argparse.ArgumentParser, args: Sequence[str]) -> argparse.Namespace:
    options = parser.parse_intermixed_args(args)
    options.weight, options.experts = options.weight or WEIGHTS, options.experts or MIXTURES
    for n, k in [*options.weight, *(layer[1:3] for layer in options.experts)]:
        if k % 16 or n * k < LEAST_WEIGHT:
            parser.error(f"a weight is {n} x {k}; use K % 16 = 0, and at least 512 x 512 values")
    for count, *_, top in options.experts:
        if top > count:
            parser.error(f"a token cannot go to {top} of {count} experts; lower TOP")
    return options


def _run(options: argparse.Namespace, chosen: Sequence[Row], gpu: str) -> int:
    import torch

    from .._selftest.rows import driver_loads
    from .contests import dense, grouped, mixtures, quantizers
    from .report import Report

    variants: dict[str, list[str]] = {}
    for row in chosen:
        if driver_loads(options.device, row):
            variants.setdefault(row.op, []).append(row.variant)
    if not variants:
        raise NotReadyError(f"none of these rows loads on {gpu}; rebuild with `{REBUILD}`")

    torch.manual_seed(0)
    report = Report()
    with torch.cuda.device(options.device), torch.no_grad():
        if variants.keys() & {"gemm", "linear", "linear_fp8"}:
            lines = (c for n, k in options.weight for c in dense(variants, n, k, options.batches))
            report.table("N × K | M", lines)
        for ops, contests in ({"grouped_gemm", "grouped_linear"}, grouped), ({"experts"}, mixtures):
            if variants.keys() & ops:
                lines = (
                    c
                    for count, n, k, top in options.experts
                    for c in contests(variants, count, n, k, top, options.tokens)
                )
                report.table("Experts × N × K | Tokens × top", lines)
        if variants.keys() & {"quantize", "split_quantize", "dequantize"}:
            report.table("{} × {} bf16".format(*QUANTIZED), quantizers(variants, *QUANTIZED))
        report.finish()
    return int(report.has_wrong_results)


def main(args: Sequence[str]) -> int:
    parser = _parser()
    options = _parse(parser, args)
    try:
        gpu, _, chosen = begin(parser, options)
        return _run(options, chosen, gpu.capability)
    except NotReadyError as error:
        print(f"Nothing was timed: {error}.", file=sys.stderr)
    except (RuntimeError, ValueError) as error:
        print(
            f"The benchmark stopped: {str(error).strip()}\n"
            "If memory ran out, name smaller shapes. `python -m archflags_nvfp4 selftest` finds a "
            "faulty variant, and says how to switch it off.",
            file=sys.stderr,
        )
    return 1

"""The matmul tables of `python -m archflags_nvfp4 benchmark`, for more shapes.

    python -m benchmarks.matmul

Needs a GPU from 8.0. Every result is checked before it is timed.
"""

from archflags_nvfp4 import _benchmark

ARGUMENTS = """
    linear gemm grouped_linear grouped_gemm
    --weight 4096 4096 --weight 14336 4096 --weight 4096 14336 --batches 1 16 32 64 128 256 4096
    --experts 128 1536 2048 8 --experts 8 28672 4096 2 --tokens 1 32 512 4096
"""


def main() -> None:
    if status := _benchmark.main(ARGUMENTS.split()):
        raise SystemExit(status)


if __name__ == "__main__":
    main()

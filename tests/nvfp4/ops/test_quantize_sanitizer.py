"""compute-sanitizer on every quantizer kernel, with each buffer its own allocation."""

import itertools

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.quantize_cases import DTYPES, LAYOUTS, MODES, wide
from tests.nvfp4.sanitizer import clean_output
from tests.nvfp4.variants import variants


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_compute_sanitizer_is_clean(tool):
    output, names = clean_output(tool, "test_quantize_sanitizer"), variants("quantize")
    assert names and all(f"ran {name}\n" in output for name in names)


def exercise(dtype, layout, variant):
    options = {"layout": layout, "variant": variant}
    ragged, x = wide(130, 48, dtype).cuda(), wide(176, 208, dtype).cuda()
    unaligned = wide(1, 1 + 16 * 48, dtype).cuda()[0, 1:].view(16, 48)
    results = [nvfp4.quantize(x, **mode, **options) for mode in MODES.values()]
    results += [
        nvfp4.quantize(ragged, **options),
        nvfp4.quantize(ragged, rht=True, **options),
        nvfp4.quantize(wide(48, 130, dtype).cuda(), columnwise=True, **options),
        *nvfp4.quantize_both(unaligned, rht=True, **options),
        *itertools.chain(*nvfp4.split_quantize(x, [16, 0, 160], rht=True, **options)),
    ]
    for q in results:
        # initcheck also reports a copy of any byte that was never written.
        q.to("cpu")
        nvfp4.dequantize(q, dtype, variant=variant).cpu()


if __name__ == "__main__":
    for name in variants("quantize"):
        for case in itertools.product(DTYPES, LAYOUTS):
            exercise(*case, name)
        torch.cuda.synchronize()
        print("ran", name)

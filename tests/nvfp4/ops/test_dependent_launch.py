"""A kernel that may start before the one ahead of it ends must still see what that one writes."""

import pytest
import torch

from tests.nvfp4.products import DENSE_OPS, LAYOUTS, Random, gpu_cases, plainly, product

LINKS = 6


@pytest.mark.parametrize("op, device, variant", gpu_cases(*DENSE_OPS))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize("m, n", [(4, 256), (60, 2048), (1024, 2048)])
def test_a_chain_of_products_in_a_graph(op, device, variant, m, n, splits, layout):
    """Each product's bias is the last row of the one before, and all reuse one workspace."""
    graph, random = torch.cuda.CUDAGraph(), Random(device)
    w = random.nvfp4(n, 768, layout)
    inputs = [random.left(op, m, 768, layout=layout) for _ in range(LINKS)]

    def chain(after_each):
        outs = [torch.ones(1, n, dtype=torch.bfloat16, device=device)]
        for a in inputs:
            options = {"variant": variant, "splits": splits, "call": plainly}
            outs.append(product(op, a, w, bias=outs[-1][-1], **options))
            after_each()
        return outs[1:]

    expected = chain(torch.cuda.synchronize)
    with torch.cuda.graph(graph):
        outs = chain(lambda: None)
    for _ in range(5):
        for out in outs:
            out.fill_(torch.nan)
        graph.replay()
        assert all(map(torch.equal, outs, expected))

"""Checkpoints of experts to test with, and the same layer from decoded weights."""

import torch
from torch.nn import functional

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import Random

EXPERTS, HIDDEN, INNER = 3, 144, 80
NAMES = "gate", "up", "down"


def checkpoint(convention="modelopt", device="cpu", seed=0, names=NAMES):
    """Every tensor depends on the seed, and every weight has its own global scale."""
    random, tensors = Random(device, seed, guards=False), {}
    for expert in range(EXPERTS):
        for index, name in enumerate(names):
            shape = (HIDDEN, INNER) if name == "down" else (INNER, HIDDEN)
            weight = random.nvfp4(*shape, global_scale=1 / (41 + 7 * expert + 3 * index + seed))
            of_input = torch.tensor(1 / (307 + 11 * expert + seed + 50 * (name == "down")))
            layer = nvfp4.CheckpointLayer(weight, input_scale=of_input.to(device))
            tensors |= nvfp4.write_layer(layer, f"{expert}.{name}_proj", convention)
    return tensors


def lists(tensors):
    """The first three arguments of `Experts`."""
    layers = nvfp4.read_checkpoint(tensors)
    count = 1 + max(int(name.split(".")[0]) for name in layers)
    found = ([layers.get(f"{i}.{name}_proj") for i in range(count)] for name in NAMES)
    return [each if each[0] else None for each in found]


def module(*args, activation="silu", quantize_input=False, **options):
    return nvfp4.Experts(*lists(checkpoint(*args, **options)), activation, quantize_input)


def inputs(device="cpu", tokens=7, dtype=torch.bfloat16, hidden=HIDDEN):
    """Some ids are none of the experts, and some tokens have one expert twice."""
    random = Random("cpu", seed=9, guards=False)
    ids = random.bytes(0, EXPERTS + 1, tokens, 3).long()
    weights = random.dense(tokens, 3, dtype=torch.float32)
    return [t.to(device) for t in (random.dense(tokens, hidden, dtype=dtype), ids, weights)]


def decoded(gate, up, down, x, ids, weights, activate=functional.silu, rounded=lambda x, _: x):
    """In fp32, through torch's own ops, so that autograd knows its gradients."""

    def product(rows, layer):
        return rounded(rows, layer) @ nvfp4.dequantize(layer.weight, torch.float32).T

    x, out = x.float(), 0
    for expert in range(len(up)):
        hidden = product(x, up[expert])
        hidden = activate(product(x, gate[expert])) * hidden if gate else activate(hidden)
        share = (weights * (ids == expert)).sum(-1, keepdim=True)
        out = out + share * product(hidden, down[expert])
    return out


def assert_near(actual, expected, share=0.01):
    assert (actual.float() - expected).norm() < share * expected.norm()

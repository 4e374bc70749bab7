"""Layers to test with, and comparisons of their state."""

import pytest
import torch

import archflags_nvfp4 as nvfp4
from tests.nvfp4.products import Random

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
conventions = pytest.mark.parametrize("convention", ["modelopt", "compressed-tensors"])


def assert_same_bytes(first, second):
    assert first.keys() == second.keys()
    for name, tensor in first.items():
        assert (tensor.dtype, tensor.shape) == (second[name].dtype, second[name].shape), name
        as_bytes = [t.cpu().flatten().view(torch.uint8) for t in (tensor, second[name])]
        assert torch.equal(*as_bytes), name


def checkpoint(convention, device="cpu", seed=0, terms=False):
    """Every tensor depends on the seed. `terms` adds AWQ's scale and a low-rank term."""
    random = Random(device, seed, guards=False)
    weight = random.nvfp4(130, 464, global_scale=1 / (3583 + 1000 * seed))
    input_scale = torch.tensor(0.002 * (1 + seed), device=device)
    layer = nvfp4.CheckpointLayer(weight, random.dense(130), input_scale)
    if terms:
        layer.pre_quant_scale = random.dense(464).abs() + 0.5
        layer.lora_a, layer.lora_b = random.dense(4, 464) / 64, random.dense(130, 4) / 64
    return nvfp4.write_layer(layer, convention=convention)


def inputs(device, *leading):
    return Random(device, seed=9, guards=False).dense(*leading or (3,), 464)

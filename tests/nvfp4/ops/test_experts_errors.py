"""Bad arguments of `experts` are refused before a launch, and the tests' check sees mistakes."""

import ctypes
import dataclasses

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._abi import experts as abi
from archflags_nvfp4._abi.base import CCall, CTensor, Layout
from archflags_nvfp4._format.reference import TensorScale, decode, round_rows
from archflags_nvfp4._format.tensor import Operand
from archflags_nvfp4._ops import quantize_ops
from tests.nvfp4.mixtures import call, check, problem

ADDRESS = 0x10000  # never followed


def stack(rows, cols, layout=Layout.SWIZZLED, rht=0):
    return CTensor(ADDRESS, ADDRESS, ADDRESS, rows, cols, layout, rht)


def arguments(**changes):
    """Three gated experts, with a hidden size of 64 and an inner size of 80."""
    pointers = dict.fromkeys(["x", "topk_ids", "topk_weights", "out"], ADDRESS)
    sizes = {"tokens": 4, "experts": 3, "top": 2, "gated": 1, "id_bytes": 8}
    stacks = {"gate_up": stack(3 * 256, 64), "down": stack(3 * 128, 80)}
    return abi.CExpertsArgs(**pointers | sizes | stacks | changes)


PACKED = {"gate_up": stack(768, 64, Layout.PACKED), "down": stack(384, 80, Layout.PACKED)}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"experts": 0}, "0 experts; a layer has from 1 to 1024"),
        ({"experts": 1025}, "1025 experts"),
        ({"gated": 0}, "gate_up has 768 rows; it must have 384"),
        ({"down": stack(192, 80)}, "down has 192 rows; it must have 384"),
        ({"down": stack(384, 88)}, "pad it to 96"),
        ({"down": stack(384, 80, rht=1)}, "down carries the random Hadamard"),
        ({"down": stack(384, 80, Layout.LINEAR)}, "down has row-major scales"),
        ({"down": PACKED["down"]}, "pack both, or neither"),
        ({**PACKED, "quantize_input": 1}, "unpack them"),
        ({"activation": 4}, "activation is 4"),
        ({"dtype": 2}, "dtype is 2"),
        ({"weights_dtype": 3}, "weights_dtype is 3"),
        ({"id_bytes": 0}, "id_bytes is 0"),
        ({"tokens": -1}, "x is -1 x 64"),
        ({"tokens": 2**62, "top": 4}, "each extent must be"),
        ({"top": -1}, "-1 experts each"),
        ({"tokens": 2**30}, "such pairs"),
        ({"x": ADDRESS + 2}, "x must be aligned to 16"),
        ({"topk_ids": ADDRESS + 4}, "topk_ids must be aligned to 8"),
        ({"topk_weights": None}, "topk_weights is null"),
        ({"input_scales": ADDRESS + 1}, "input_scales must be aligned to 4"),
        ({"out": None}, "out is null"),
    ],
)
def test_the_c_function_checks_its_arguments(library, changes, message):
    with pytest.raises(ValueError, match=message):
        abi.experts.run(CCall(), arguments(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"tokens": 0, "x": None, "topk_ids": None, "topk_weights": None},
        {"top": 0, "topk_ids": None, "topk_weights": None},
        {"gate_up": stack(0, 64), "down": stack(384, 0)},
        {"gate_up": stack(768, 0), "down": stack(0, 80)},
    ],
    ids=["tokens", "top", "inner", "hidden"],
)
def test_an_empty_problem_needs_no_variant_and_no_gpu(library, changes):
    size = ctypes.c_size_t(1)
    abi.experts.workspace(CCall(variant=b"none"), arguments(out=None, **changes), size)
    assert size.value == 0


def test_the_op_refuses_parts_that_a_kernel_would_read_past():
    p = problem(3, 64, 80, 4, 2, quantize_input=True, stored="scales")
    down = p.layer.down
    for change, cause in [
        ({"down": down._replace(data=down.data[:2])}, "a part of down"),
        ({"down": down._replace(scales=down.scales[:, :64])}, "a part of down"),
        ({"down": down._replace(global_scales=down.global_scales.half())}, "a part of down"),
        ({"down": down._replace(scales=None)}, "do not fit its layout"),
        ({"input_scales": p.layer.input_scales[1:]}, "input_scales is"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call(dataclasses.replace(p, layer=p.layer._replace(**change)))


@pytest.mark.parametrize("is_divisor", [False, True])
def test_rows_are_rounded_as_quantize_rounds_each_alone(is_divisor):
    x = problem(1, 80, 16, 4, 1).x * torch.tensor([[1], [1e-3], [0], [40]])
    stored = torch.tensor([0, 0, 0, 1 / 37 if not is_divisor else 37])
    scale = TensorScale.of_rows(x, stored, is_divisor)
    alone = [nvfp4.quantize(row[None], layout="linear") for row in x[:3]]
    alone = [(q.data, q.scales, q.global_scale) for q in alone]
    alone.append(quantize_ops.quantize_scaled(x[3:], stored[3], is_divisor, "linear", None))
    assert torch.equal(
        round_rows(x, scale), torch.cat([decode(Operand(*q, "linear")) for q in alone])
    )
    assert torch.equal(scale.decode.flatten(), torch.stack([q[2] for q in alone]))


def one_scale_off(layer):
    scales = layer.gate_up.scales.clone()
    scales[0, 0, 0] += 8
    return {"gate_up": layer.gate_up._replace(scales=scales)}


MISTAKES = {
    "one block scale": one_scale_off,
    "one percent": lambda layer: {
        "down": layer.down._replace(global_scales=1.01 * layer.down.global_scales)
    },
    "the other GELU": lambda layer: {"activation": "gelu_tanh"},
    "the other input": lambda layer: {"quantize_input": not layer.quantize_input},
}


@pytest.mark.parametrize("quantize_input", [False, True])
@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_the_check_sees_a_small_mistake(quantize_input, mistake):
    p = problem(2, 64, 64, 20, 2, activation="gelu", quantize_input=quantize_input)
    wrong = dataclasses.replace(p, layer=p.layer._replace(**mistake(p.layer)))
    with pytest.raises(pytest.fail.Exception, match="differ from the fp64"):
        check(call(wrong), p)

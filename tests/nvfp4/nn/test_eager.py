"""An eager call of `Linear` skips the dispatcher, and must do all that one through it does."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4._nn import linear
from archflags_nvfp4._ops import matmul_ops
from tests.nvfp4.nn.layers import checkpoint, conventions, inputs
from tests.nvfp4.products import Random, check, guarded, guarded_allocations

pytestmark = pytest.mark.gpu
every_mode = pytest.mark.parametrize("mode", [False, True, "fp8"])


def dispatched(layer, x):
    with mock.patch.object(linear, "is_unobserved", return_value=False):
        return layer(x)


def direct(layer, x):
    ops = dict.fromkeys(["gemm", "linear", "linear_fp8"])
    with mock.patch.multiple(matmul_ops, **ops), guarded_allocations():
        return layer(x)


@every_mode
@pytest.mark.parametrize("stored", ["modelopt", "compressed-tensors", None])
def test_both_routes_give_the_same_bits(mode, stored):
    tensors = checkpoint(stored or "modelopt", "cuda")
    if stored is None:
        del tensors["input_scale"], tensors["bias"]
    layer, wide = nvfp4.Linear(tensors, quantize_input=mode), inputs("cuda", 2, 131)
    odd = torch.cat([wide.new_zeros(1), wide[0, 0]])[1:]
    for x in wide[0, :3], wide[1, :3], wide, wide[0, :3].half(), wide[:, ::40], odd, wide[:0]:
        assert torch.equal(direct(layer, guarded(x)), dispatched(layer, x))
        assert torch.equal(direct(layer, x), dispatched(layer, x))


@every_mode
def test_bad_input_is_still_refused(mode):
    layer, x = nvfp4.Linear(checkpoint("modelopt", "cuda"), quantize_input=mode), inputs("cuda")
    layer(x)
    for bad in x[:, :448], x[0, 0], x.float(), x.cpu(), None:
        with pytest.raises((TypeError, ValueError), match=r"x is|one device|must be one"):
            layer(bad)
    for bias in layer.bias[:100], layer.bias.cpu():
        layer.bias = torch.nn.Parameter(bias, False)
        with pytest.raises(ValueError, match="bias is"):
            layer(x)


@every_mode
@conventions
def test_it_follows_every_change_of_the_layer(mode, convention):
    layer, x = nvfp4.Linear(checkpoint("modelopt", "cuda"), quantize_input=mode), inputs("cuda")
    other = nvfp4.Linear(checkpoint(convention, "cuda", seed=1), quantize_input=mode)
    last = layer(x)

    def replace_memory():
        layer._global_scale.data = 2 * layer._global_scale

    for change in (
        lambda: layer.load_state_dict(other.state_dict()),
        lambda: layer.bias.data.add_(1),
        lambda: setattr(layer, "bias", None),
        replace_memory,
        lambda: layer.load_state_dict(checkpoint(convention, "cuda", 2), False, assign=True),
        lambda: layer.load_state_dict(checkpoint(convention, "cuda", 2, terms=True), False),
    ):
        change()
        out = layer(x)
        assert torch.equal(out, dispatched(layer, x)) and not torch.equal(out, last)
        last = out


@every_mode
def test_a_bias_that_wants_a_gradient_gets_it(mode):
    layer = nvfp4.Linear(checkpoint("modelopt", "cuda"), quantize_input=mode)
    assert not layer(inputs("cuda")).requires_grad
    layer.bias.requires_grad_()
    assert layer(inputs("cuda")).requires_grad


def test_a_variant_that_needs_more_workspace_can_take_over(monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "linear:sm90")
    random = Random("cuda")
    w, x = random.nvfp4(130, 464), random.dense(100, 464)
    layer = nvfp4.Linear(w)
    check(layer(x), x, w)
    monkeypatch.delenv("ARCHFLAGS_DISABLE")
    check(direct(layer, x), x, w)


@every_mode
def test_threads_share_a_layer_on_their_own_streams(mode):
    layer = nvfp4.Linear(checkpoint("modelopt", "cuda"), quantize_input=mode)
    batches = [inputs("cuda", m) for m in (1, 9, 60, 300)]
    alone = [dispatched(layer, x) for x in batches]
    torch.cuda.synchronize()

    def work(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(x)
            torch.cuda._sleep(5_000_000)  # a kernel on any other stream would see the zeros
            late.copy_(x)
            return torch.stack([layer(late) for _ in range(50)])

    with ThreadPoolExecutor(len(batches)) as pool:
        results = list(pool.map(work, batches))
    torch.cuda.synchronize()
    assert all((outs == out).all() for outs, out in zip(results, alone, strict=True))

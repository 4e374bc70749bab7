"""The benchmark command: its refusals, its method, and that nothing wrong is timed."""

import re
import sys

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4 import _benchmark
from archflags_nvfp4._benchmark import contests, peers, report, timing
from archflags_nvfp4._benchmark.contests import Contender, Contest
from archflags_nvfp4._benchmark.turns import Time, sample_in_turns
from archflags_nvfp4._selftest import setting
from archflags_nvfp4._selftest.driver import Gpu
from tests.nvfp4.variants import variants
from tests.tools import ROOT, run


def benchmark(*arguments, python_options=(), **variables):
    command = sys.executable, *python_options, "-m", "archflags_nvfp4", "benchmark", *arguments
    return run(*command, env={"PYTHONPATH": ROOT / "nvfp4", **variables}, check=False)


def test_no_gpu_is_a_failure():
    result = benchmark(python_options=["-S"], CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert result.stdout.startswith("Nothing was timed: there is no GPU (")


def test_no_torch_is_a_failure(library, monkeypatch, capsys):
    monkeypatch.setattr(setting, "visible_gpus", lambda: [Gpu("B200", "10.0", 148, "99.0")])
    monkeypatch.setitem(sys.modules, "torch", None)
    assert _benchmark.main([]) == 1
    assert "needs torch; run `pip install torch`" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--weight 4096 1000", "use K % 16 = 0"),
        ("--weight 16 16", "at least 512 x 512"),
        ("--batches 0", "'0' is not a whole number above 0"),
        ("--experts 4 512 512 8", "cannot go to 8 of 4 experts"),
    ],
)
def test_bad_shapes_are_refused_before_anything_runs(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        _benchmark.main(arguments.split())
    assert stop.value.code == 2 and message in capsys.readouterr().err


def test_contenders_take_turns_in_rotating_order():
    order = []
    sample_in_turns({name: lambda name=name: order.append(name) for name in "abc"}, rounds=3)
    assert "".join(order) == "abcbcacab"
    assert str(Time.of([9.0, 10.0, 13.0])) == "10.0 ±20%"
    assert str(Time.of([9.0, 10.0, 13.0]).less(2.0)) == str(Time.of([7.0, 8.0, 11.0]))


@pytest.fixture
def timed(monkeypatch):
    """Stands in for the GPU's clock, and holds the names that were given to it."""
    names = []

    def take_turns(contenders, length):
        names.extend(contenders)
        return dict.fromkeys(contenders, Time(5.0, 0.01))

    monkeypatch.setattr(report, "take_turns", take_turns)
    monkeypatch.setattr(report, "rotated_bytes", lambda: 200 << 20)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(report, "why_no_torch_nvfp4", peers.why_no_torch_nvfp4.__wrapped__)
    return names


def raising(error):
    def call():
        raise error

    return call


def contest_of(calls):
    check = contests._near(torch.ones(4))
    return Contest(
        "8 × 16 | 1", {name: Contender([call], check) for name, call in calls.items()}, 1
    )


def test_only_a_right_result_is_timed_and_every_other_cell_says_why(timed, capsys):
    calls = {
        "torch bf16": raising(RuntimeError("no bf16 here\nat length")),
        "torch NVFP4": raising(AssertionError("it must not be called")),
        "gemm:right": lambda: torch.ones(4),
        "gemm:scaled": lambda: 1.02 * torch.ones(4),
        "gemm:nan": lambda: torch.tensor([1, 1, 1, torch.nan]),
        "gemm:picky": raising(nvfp4.NoVariantError("K is odd")),
    }
    page = report.Report()
    page.table("N × K | M", [contest_of(calls)])
    page.finish()
    text = capsys.readouterr().out
    assert timed == ["gemm:right"] and page.has_wrong_results
    assert "| 8 × 16 | 1 | refused | absent | 5.0 ±1% | WRONG | WRONG | refused |" in text
    assert "- torch NVFP4, absent: this GPU has no FP4 tensor cores\n" in text
    assert "- torch bf16, refused: no bf16 here\n" in text
    assert "gemm:scaled at 8 × 16, 1 is wrong: its relative error is 0.02\n" in text
    assert "- gemm:picky, refused: K is odd\n" in text


def test_a_cuda_error_in_a_variant_is_not_taken_for_a_refusal(timed):
    with pytest.raises(RuntimeError, match="illegal address"):
        report.Report().table(
            "", [contest_of({"gemm:x": raising(RuntimeError("illegal address"))})]
        )


def test_one_wrong_byte_fails_a_quantizer():
    x = torch.randn(32, 32)
    right, wrong = (nvfp4.split_quantize(x, [16, 16]) for _ in range(2))
    timing.require_equal("ours", wrong, right)
    wrong[1][1].data[3, 3] ^= 1
    with pytest.raises(timing.WrongResultError):
        timing.require_equal("ours", wrong, right)


@pytest.mark.parametrize("m", [1, 130])
def test_torch_accepts_our_tensors_for_its_nvfp4_matmul(m):
    """Without such a GPU, only torch's checks of types, strides and scale counts can be run."""
    a, b = (nvfp4.quantize(torch.ones(rows, 96)).to("meta") for rows in (m, 48))
    assert peers.torch_nvfp4(a, b).shape == (m, 48)
    with pytest.raises(RuntimeError, match="scale"):
        peers.torch_nvfp4(a, nvfp4.quantize(torch.ones(48, 96), layout="linear").to("meta"))


@pytest.mark.parametrize("capability", [(9, 0), (12, 0)])
def test_torchs_grouped_product_on_either_kind_of_gpu(monkeypatch, capability):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    x, w = torch.randn(5, 32).bfloat16(), torch.randn(3, 16, 32).bfloat16().transpose(1, 2)
    expected = torch.cat([x[:2].float() @ w[0].float(), x[2:].float() @ w[2].float()])
    timing.require_close("torch", peers.torch_grouped(x, w, [2, 0, 3])(), expected)


@pytest.mark.gpu
def test_every_variant_that_loads_gets_a_time():
    shapes = "--weight 2048 2048 --batches 130 --experts 4 512 512 2 --tokens 4"
    result = benchmark(*shapes.split())
    assert result.returncode == 0 and torch.cuda.get_device_name() in result.stdout, result.stdout
    cells = {}
    for table in re.findall(r"(?m)(?:^\|.*\n)+", result.stdout):
        names, _, *lines = (line[2:-2].split(" | ") for line in table.splitlines())
        for line in lines:
            for name, cell in zip(names, line, strict=True):
                cells[name] = cells[f"{line[0]}:{name}"] = cell
    ops = {row["op"] for row in nvfp4.table()["kernels"]}
    for name in ["torch bf16", *(f"{op}:{variant}" for op in ops for variant in variants(op))]:
        assert re.fullmatch(r"[\d.]+ ±\d+%", cells[name]), name

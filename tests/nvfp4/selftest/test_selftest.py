"""selftest: its verdicts, its isolation of each row, and that its cases see a wrong kernel."""

import os
import sys

import pytest
import torch

import archflags_nvfp4 as nvfp4
from archflags_nvfp4 import _selftest
from archflags_nvfp4._selftest import rows, setting
from archflags_nvfp4._selftest.cases import CASES, Subject
from archflags_nvfp4._selftest.driver import Gpu
from archflags_nvfp4._selftest.isolation import Outcome, Row, check_apart
from tests.nvfp4.selftest import faults
from tests.tools import ROOT, run


def selftest(*python_options, **variables):
    command = sys.executable, *python_options, "-m", "archflags_nvfp4", "selftest"
    return run(*command, env={"PYTHONPATH": ROOT / "nvfp4", **variables}, check=False)


@pytest.mark.parametrize("options", [(), ("-S",)], ids=["with torch", "without"])
def test_no_gpu_is_a_failure(options):
    result = selftest(*options, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert result.stdout.startswith("Nothing was tested: there is no GPU (")


class Reference(Subject):
    """The CPU reference as the variant under test, with `spoil` applied to its results."""

    def __init__(self, spoil=None):
        super().__init__(None, torch.device("cpu"))
        self.spoil = spoil

    def run(self, op, *arguments, **options):
        result = super().run(op, *arguments, **options)
        if self.spoil:
            self.spoil(result)
        return result


def spoil_last_value(result):
    if isinstance(result, (list, tuple)):
        for part in result:
            spoil_last_value(part)
    elif isinstance(result, nvfp4.QuantizedTensor):
        result.data.view(-1)[-1:] ^= 0x80
    else:
        result.view(-1)[-1:] *= 2


@pytest.mark.parametrize("op", CASES)
def test_the_reference_passes_and_one_wrong_value_fails(op):
    assert rows.run_cases(op, Reference(), print) == Outcome("ok", f"{len(CASES[op])} cases")
    status, detail = rows.run_cases(op, Reference(spoil_last_value), print)
    assert status == "FAILED" and ": 1 of " in detail


def test_a_row_that_was_not_checked_does_not_pass():
    def refuse(result):
        raise nvfp4.NoVariantError("wrong\n  shape")

    assert rows.run_cases("new_op", Reference(), print).status == "FAILED"
    outcome = rows.run_cases("dequantize", Reference(refuse), print)
    assert outcome == Outcome("FAILED", "it refused every case: wrong shape")


@pytest.mark.parametrize(
    ("table_says", "driver_says"), [(True, False), (False, True), (False, False)]
)
def test_the_table_must_agree_with_the_driver(monkeypatch, table_says, driver_says):
    content = {"kernels": [], "selected": {"gemm": "sm100" if table_says else None}}
    monkeypatch.setenv("ARCHFLAGS_DISABLE", "")
    monkeypatch.setattr(rows, "table", lambda gpu=None: content)
    monkeypatch.setattr(rows, "driver_loads", lambda device, row: driver_says)
    outcome = rows.check_row(0, "10.0", Row("gemm", "sm100"), print)
    assert outcome.status == ("-" if table_says == driver_says else "FAILED")


def test_one_bad_row_does_not_hide_the_others():
    names = ["first", "second", "crashes", "raises", "wrong", "third", "hangs", "last"]
    results = check_apart(faults.misbehave, [Row("gemm", name) for name in names], limit=3)
    outcomes = {row.variant: outcome for row, outcome in results}
    assert list(outcomes) == names
    assert outcomes["crashes"] == ("FAILED", "the case: the process died (Killed)")
    assert outcomes["raises"] == ("FAILED", "the case: RuntimeError: an illegal memory access")
    assert outcomes["hangs"] == ("FAILED", "the case: no answer in 3 s")
    process = {name: int(detail) for name, (status, detail) in outcomes.items() if status == "ok"}
    assert process["first"] == process["second"] != process["third"] != process["last"]
    assert int(outcomes["wrong"].detail) != process["third"]
    for number in process.values():
        with pytest.raises(ProcessLookupError):
            os.kill(number, 0)


@pytest.fixture
def pretend(monkeypatch, capsys):
    """Run the command on a pretended B200, whose rows give `statuses`."""
    names = [("gemm", "sm100"), ("gemm", "portable"), ("linear", "portable")]
    kernels = [{"op": op, "variant": variant, "images": ["sm_100f"]} for op, variant in names]
    content = {"arch_list": "10.0f", "cuda": "13.0", "kernels": kernels}
    monkeypatch.setattr(setting, "table", lambda: content)

    def pretend(*arguments, statuses=("ok",) * 3, driver="13.0", torch_has_cuda=True):
        def check_apart(check, chosen, limit):
            return zip(chosen, (Outcome(status, "why") for status in statuses), strict=False)

        monkeypatch.setattr(_selftest, "check_apart", check_apart)
        monkeypatch.setattr(setting, "visible_gpus", lambda: [Gpu("B200", "10.0", 148, driver)])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: torch_has_cuda)
        try:
            status = _selftest.main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return pretend


def verdicts(report):
    lines = (line.split() for line in report.splitlines())
    return {words[1]: words[0] for words in lines if words and words[0] in ("ok", "-", "FAILED")}


@pytest.mark.parametrize(
    ("statuses", "exit_status", "ending"),
    [
        (["ok", "-", "ok"], 0, "2 passed, 0 failed."),
        (["FAILED", "ok", "FAILED"], 1, "export ARCHFLAGS_DISABLE=sm90,gemm:sm100,linear:portable"),
        (["-", "-", "-"], 1, "pip install --no-cache-dir --force-reinstall --no-deps ./nvfp4"),
    ],
)
def test_report(pretend, monkeypatch, statuses, exit_status, ending):
    monkeypatch.setenv("ARCHFLAGS_DISABLE", ' "SM90; gemm : sm100"')
    status, report = pretend(statuses=statuses)
    assert status == exit_status and report.endswith(ending + "\n")
    assert list(verdicts(report).values()) == statuses
    assert "built for 10.0f with CUDA 13.0" in report and "B200, capability 10.0, 148 SMs" in report


def test_choosing_rows(pretend):
    def chosen(*arguments):
        return list(verdicts(pretend(*arguments)[1]))

    assert chosen("portable") == ["gemm:portable", "linear:portable"]
    assert chosen("GEMM, linear:portable") == chosen("sm100", "--device=0", "portable") == chosen()


@pytest.mark.parametrize(
    ("arguments", "machine", "exit_status", "message"),
    [
        (["sm120"], {}, 2, "has no sm120; its rows are gemm:sm100 "),
        (["--device", "1"], {}, 2, "--device takes 0 to 0"),
        (["--timeout", "nan"], {}, 2, "--timeout takes"),
        ([], {"driver": "12.8"}, 1, "this driver runs only 12.8; update the driver"),
        ([], {"torch_has_cuda": False}, 1, "cannot use this GPU"),
    ],
)
def test_no_row_is_blamed_for_the_setup(pretend, arguments, machine, exit_status, message):
    status, output = pretend(*arguments, **machine)
    assert status == exit_status and message in output and not verdicts(output)


@pytest.mark.gpu
def test_selftest_passes_on_this_gpu():
    result = selftest(ARCHFLAGS_DISABLE="gemm:portable")
    print(result.stdout)
    assert result.returncode == 0
    found, gpu = verdicts(result.stdout), torch.cuda.get_device_properties(0)
    assert list(found) == [f"{row['op']}:{row['variant']}" for row in nvfp4.table()["kernels"]]
    assert found["gemm:portable"] == "ok"
    expected = f"{gpu.name}, capability {gpu.major}.{gpu.minor}, {gpu.multi_processor_count} SMs"
    assert expected in result.stdout


@pytest.mark.gpu
def test_a_fault_on_the_gpu_does_not_hide_the_next_row(monkeypatch, capsys):
    monkeypatch.setattr(rows, "check_row", faults.fault_in_gemm)
    content = nvfp4.table()
    content["kernels"].sort(key=lambda row: row["op"] != "gemm")  # the fault comes first
    monkeypatch.setattr(setting, "table", lambda: content)
    status = _selftest.main(["gemm:portable", "dequantize:simple"])
    report = capsys.readouterr().out
    print(report)
    assert status == 1 and "illegal memory access" in report
    assert list(verdicts(report).items()) == [
        ("gemm:portable", "FAILED"),
        ("dequantize:simple", "ok"),
    ]
    assert report.endswith("export ARCHFLAGS_DISABLE=gemm:portable\n")

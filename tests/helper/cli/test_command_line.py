"""What all commands share: the order of arguments, and streams that cannot be written."""

import os
import sys

import pytest

from archflags import assume_gpu
from tests.tools import ROOT, need_tool, run


def test_options_may_stand_between_words(cli):
    assert cli("flags", "8.0", "--json", "9.0", "--cuda=13.0").json["images"] == ["sm_80", "sm_90"]
    assert cli("suggest", "H100", "--json", "B200", "--cuda=13.0").json["list"] == "9.0a;10.0a"
    assert "did you mean 8.0?" in cli("flags", "--cuda=13.0", "--", "-8.0").err


def test_a_repeated_list_option_adds_up(cli, lib):
    result = cli("flags", "12.0", "--archs=12.0f", "--archs=10.0f", "--cuda=13.0", "--json")
    assert result.json["images"] == ["sm_120f"]
    assert cli("inspect", lib("sm_80"), "--expect=9.0a", "--expect=8.0").status == 1


def test_an_empty_toolkit_option_is_not_ignored(cli, lib):
    assert cli("doctor", "--cuda=").status == 2
    assert cli("inspect", lib("sm_80"), "--expect=8.0", "--nvcc=").status == 2


def test_suggest_takes_native(cli):
    with assume_gpu("12.1"):
        assert cli("suggest", "native", "--cuda=13.0", "--json").json["list"] == "12.1a"


def test_a_loose_cubin_is_not_said_to_have_no_gpu_code(cli, nvcc, tmp_path):
    run(nvcc, "-cubin", "-x", "cu", os.devnull, "-o", tmp_path / "a.cubin")
    result = cli("inspect", tmp_path / "a.cubin")
    assert result.status == 2 and "loose cubin" in result.err


@pytest.mark.parametrize(
    ("redirect", "status", "last_line"),
    [
        ("2>&-", 0, "12.0f"),
        (">&-", 0, "archflags: 12.0 is built as 12.0f: the source requires fp4_cvt"),
        ("2>&1 >/dev/full | tail -n 1; exit $PIPESTATUS", 2, "No space left on device"),
    ],
)
def test_closed_and_full_streams(redirect, status, last_line):
    command = f'"$0" -m archflags flags 12.0 --requires=fp4_cvt --cuda=13 --format=torch {redirect}'
    result = run(need_tool("bash"), "-c", command, sys.executable, cwd=ROOT, check=False)
    [line] = result.stdout.splitlines()
    assert result.returncode == status and line.endswith(last_line)


def test_an_old_python_gets_one_line():
    pretend = "import runpy, sys; sys.version_info = (3, 9); runpy._run_module_as_main('archflags')"
    result = run(sys.executable, "-c", pretend, cwd=ROOT, check=False)
    [line] = result.stdout.splitlines()
    assert result.returncode == 1 and "archflags needs Python 3.10 or later" in line


def test_flags_imports_nothing_that_is_slow_and_needless():
    command = ["-X", "importtime", "-m", "archflags", "flags", "9.0", "--cuda=13.0"]
    imported = set(run(sys.executable, "-S", *command, cwd=ROOT).stdout.split())
    assert "archflags._rules.fit" in imported
    assert not imported & {"dataclasses", "inspect", "json", "pathlib", "shutil", "subprocess"}

"""The table of facts against the installed nvcc and ptxas, and nvcc at its worst."""

import re
import sys

import pytest

import archflags
from archflags import _machine
from archflags._build.prelude import features_header
from archflags._machine import _programs
from archflags._rules.facts import FEATURES, TOOLKITS
from archflags._rules.plan import make_plan
from archflags._rules.target import Image, Target
from archflags._rules.toolkit import recorded_toolkit
from tests.helper.builds import path_without_nvcc, script
from tests.tools import ROOT, run


@pytest.fixture
def toolkit(nvcc):
    return _machine.read_toolkit(nvcc)


def test_recorded_targets_are_the_real_ones(toolkit):
    if toolkit.version not in TOOLKITS:
        pytest.skip(f"{toolkit} is not recorded")
    assert toolkit.targets == recorded_toolkit(toolkit.version).targets


def test_recorded_features_are_those_that_ptxas_assembles(toolkit):
    recorded = {
        t: t.recorded_features() for t in toolkit.targets if t.recorded_features() is not None
    }
    assert recorded and recorded == {target: toolkit.probe(target) for target in recorded}


@pytest.mark.parametrize("keyword", ["all", "all-major"])
def test_all_means_what_it_means_to_real_nvcc(toolkit, keyword):
    steps = run(toolkit.nvcc, "--dryrun", "-c", "empty.cu", f"-arch={keyword}").stdout
    prefixes = {"elf": "sm", "ptx": "compute"}
    found = {f"{prefixes[kind]}_{code}" for kind, code in re.findall(r"kind=(\w+),sm=(\w+)", steps)}
    assert found == {image.name for image in archflags.resolve(keyword, toolkit)}


def test_feature_macros_under_real_nvcc(toolkit, tmp_path):
    plan = make_plan(archflags.resolve("8.0", toolkit), toolkit, [])
    (tmp_path / "features.h").write_text(features_header(plan))
    lines = [f'features: "{name}" ARCHFLAGS_HAS_{name.upper()}' for name in FEATURES]
    (tmp_path / "a.cu").write_text("\n".join(['#include "features.h"', *lines]))
    for target in sorted(target for target in toolkit.targets if target.number >= 80):
        output = run(toolkit.nvcc, "-E", tmp_path / "a.cu", Image(target).flag).stdout
        assert set(re.findall(r'features: "(\w+)" 1', output)) == toolkit.features(target), target


def test_a_gpu_that_the_table_lacks_is_probed(toolkit, monkeypatch):
    monkeypatch.delitem(archflags._rules.facts.GPUS, 120)
    assert Target(120, "a").recorded_features() is None
    flags = archflags.gencode_flags("12.0a 9.0a", requires="nvfp4_mma_sync", toolkit=toolkit)
    assert flags == ["-gencode=arch=compute_120a,code=sm_120a"]


def fake_nvcc(folder, release="14.0", targets="'sm_90','sm_130','sm_130a'"):
    return script(folder / "bin/nvcc", f'echo "release {release}, {targets}"')


def test_a_new_gpu_needs_no_release_and_no_feature_is_assumed_absent(cli, tmp_path):
    nvcc = fake_nvcc(tmp_path)
    assert cli("flags", "13.0a", "--nvcc", nvcc)[1] == "-gencode=arch=compute_130a,code=sm_130a\n"
    script(tmp_path / "bin/ptxas", "exit 1")
    status, _, err = cli("flags", "13.0a", "--nvcc", nvcc, "--requires", "tma")
    assert status == 2 and "cannot learn the features of 13.0a" in err


def test_the_order_in_which_nvcc_is_found(tmp_path, monkeypatch):
    def found():
        nvcc = _machine.find_nvcc()
        return nvcc and (nvcc.origin, nvcc.path)

    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert found() is None
    wheel, on_path, home, named = (
        str(fake_nvcc(tmp_path / name)) for name in ("nvidia/cu13", "path", "my home", "a $name")
    )
    assert found() == ("PATH", on_path)
    monkeypatch.setenv("PATH", "")
    assert found() == ("PyPI", wheel)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "my home"))
    assert found() == ("CUDA_HOME", home)
    monkeypatch.setenv("CUDACXX", f"{named} -ccbin g++")
    assert found() == ("CUDACXX", named)
    monkeypatch.setenv("CUDACXX", "missing-nvcc")
    with pytest.raises(archflags.ArchError, match="CUDACXX is 'missing-nvcc'"):
        found()


def test_without_nvcc_the_newest_release_serves_with_a_notice(tmp_path):
    # -S also hides any nvcc in site-packages.
    command = [sys.executable, "-S", "-m", "archflags", "flags", "10.7a"]
    output = run(*command, env=path_without_nvcc(tmp_path), cwd=ROOT).stdout
    assert "no nvcc" in output and "code=sm_107a" in output


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sleep 600 & wait", "did not finish in 0.5 seconds"),
        ("yes rubbish", "does not answer --version"),
        ("printf '\\377\\376 rubbish'", "does not answer --version"),
        ("echo 'release 13.0, V13'", "does not answer --help"),
        ("echo \"release 13.0 'sm_80'\"; exit 3", "status 3"),
    ],
)
def test_a_broken_nvcc_ends_in_a_clear_message(cli, tmp_path, monkeypatch, body, message):
    monkeypatch.setattr(_programs, "TOOL_TIMEOUT_SECONDS", 0.5 if "sleep" in body else 20)
    nvcc = script(tmp_path / "bin/nvcc", body)
    status, out, err = cli("flags", "9.0", "--nvcc", nvcc)
    assert (status, out) == (2, "")
    assert message in err and str(nvcc) in err and len(err) < 1000
    fake_nvcc(tmp_path)
    assert cli("flags", "9.0", "--nvcc", nvcc)[0] == 0


def test_a_missing_nvcc(cli, tmp_path):
    status, _, err = cli("flags", "9.0", "--nvcc", tmp_path / "nvcc")
    assert status == 2 and "there is no nvcc at" in err

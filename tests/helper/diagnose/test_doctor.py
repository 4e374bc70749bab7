import json
import os
import sys
from pathlib import Path

import pytest

from archflags import assume_gpu
from archflags._diagnose.checkup import findings
from archflags._diagnose.survey import Survey
from archflags._machine import Device, Torch, toolkit_bin
from archflags._rules.target import Image
from archflags._rules.toolkit import recorded_toolkit
from tests.helper.binary.binaries import library
from tests.helper.builds import script, write
from tests.tools import ROOT, need_tool, run

LIST = "TORCH_CUDA_ARCH_LIST"


def machine(cuda="13.0", driver=(13, 0), gpu=90, torch=None, images="", **more):
    variables = {name: more.pop(name) for name in list(more) if name.isupper()}
    return Survey(
        toolkit=cuda and recorded_toolkit(cuda),
        driver=driver,
        devices=(Device(gpu, "GPU"),) if gpu else (),
        torch=torch and Torch("2", None if torch == "cpu" else torch, None),
        torch_images=[Image.from_name(name) for name in images.split()],
        variables=variables,
        **more,
    )


CASES = [
    (machine(torch=(13, 0), images="sm_90", nvvm=(13, 0), **{LIST: "native"}), ""),
    (machine(None, None, None), ""),
    (machine(None, gpu=70, **{LIST: "7.0"}), ""),
    (machine(gpu=None, driver=None, torch="cpu", **{LIST: "12.0"}), ""),
    (machine(CUDAARCHS="90a", CMAKE_CUDA_ARCHITECTURES="OFF", **{LIST: "9.0a"}), ""),
    (machine(ARCHFLAGS_UNSUPPORTED="drop", **{LIST: "7.0 9.0"}), ""),
    (machine("12.9", gpu=110), ""),
    (machine("12.8", gpu=121), "problem toolkit-too-old 12.9"),
    (machine(gpu=70), "problem toolkit-too-new 12.9"),
    (machine(gpu=37), "problem toolkit-too-new 11.8"),
    (machine("13.2", (13, 2), 87, **{LIST: "8.0"}), ""),
    (machine("12.6", (12, 6), 87, **{LIST: "8.0"}), "problem list-misses-gpu 8.7"),
    (machine("12.6", gpu=61, **{LIST: "8.0"}), "problem list-misses-gpu 12.9"),
    (machine(nvvm=(13, 5)), "problem nvvm-mismatch ==13.0.*"),
    (machine(driver=(12, 8)), "problem driver-too-old 12.8"),
    (machine("13.2"), "warning ptx-too-new 13.0"),
    (machine("13.2", **{LIST: "8.0+PTX"}), "problem list-needs-jit 9.0a, warning ptx-too-new 13"),
    (machine(**{LIST: "12.0f"}), "problem list-misses-gpu 9.0a"),
    (machine(gpu=121, **{LIST: "12.0"}), "warning list-is-plain 12.1a"),
    (machine(**{LIST: "9.0.a"}), f"problem bad-list {LIST}"),
    (machine(CUDAARCHS="70"), "problem bad-list CUDAARCHS"),
    (machine(CUDAARCHS="90", **{LIST: "9.0a"}), "warning variables-disagree CUDAARCHS"),
    (machine(NVCC_APPEND_FLAGS="-O3 -arch=sm_80"), f"warning stray-flags {LIST}"),
    (machine(other_toolkits=[recorded_toolkit("12.8")]), "warning nvcc-several PATH"),
    (machine(None, other_toolkits=[recorded_toolkit("12.8")]), "warning nvcc-hidden CUDA_HOME"),
    (machine(torch="cpu"), "warning torch-no-cuda CUDA"),
    (machine(torch=(12, 8)), "problem torch-toolkit 12.8"),
    (machine(torch=(13, 2)), "warning torch-toolkit 13.2"),
    (machine(None, (12, 8), torch=(13, 0)), "problem torch-driver 12"),
    (machine(gpu=120, torch=(13, 0), images="sm_90"), "problem torch-misses-gpu 12.0"),
    (machine(None, torch=(13, 2), images="compute_80"), "problem torch-needs-jit driver"),
]


@pytest.mark.parametrize(("survey", "expected"), CASES, ids=[case[1] for case in CASES])
def test_findings(survey, expected):
    """Each expected finding is its level, its check and a word of its fix."""
    wanted = [text.split() for text in expected.split(", ") if text]
    found = [finding for finding in findings(survey) if finding.check != "compiler-fault"]
    assert [[finding.level, finding.check] for finding in found] == [w[:2] for w in wanted]
    assert all(w[2] in finding.fix for w, finding in zip(wanted, found, strict=True))


@pytest.mark.parametrize(
    ("cuda", "gpu", "expected"),
    [
        ("13.0", 90, {"wgmma": "13.3 or later", "reconverge": "13.3 or later"}),
        ("13.0", 120, {"reconverge": "13.3 or later", "CuTe": "13.2 or later"}),
        ("12.6", 90, {"wgmma": "13.3 or later"}),
        ("12.8", 70, {"reconverge": "CUDA 12.6"}),  # no later release compiles for it
        ("12.6", 80, {}),
        ("13.3", 90, {}),
        ("13.0", None, {}),
    ],
)
def test_known_compiler_faults(cuda, gpu, expected):
    found = [each for each in findings(machine(cuda, gpu=gpu)) if each.check == "compiler-fault"]
    for finding, (word, fix) in zip(found, expected.items(), strict=True):
        assert (finding.level, word in finding.message) == ("warning", True)
        assert finding.fix.endswith(fix)


@pytest.mark.parametrize("kind", ["script", "ccache"])
def test_a_wrapper_that_misleads_torch(cli, nvcc, tmp_path, monkeypatch, kind):
    home = Path(toolkit_bin(nvcc)).parent
    write(tmp_path, {"torch/__init__.py": "", "torch/version.py": "cuda = '13.0'", "bin/x": ""})
    if kind == "script":
        script(tmp_path / "bin/nvcc", f'exec {nvcc} "$@"')
    else:
        (tmp_path / "bin/nvcc").symlink_to(need_tool("ccache"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert f"fix: set CUDA_HOME to {home}\n" in cli("doctor", "--cuda=13.0").out
    monkeypatch.setenv("CUDA_HOME", str(home))
    assert "nvcc-wrapper" not in checks(cli("doctor", "--cuda=13.0", "--json").json)


def checks(report):
    return {finding["check"]: finding["message"] for finding in report["findings"]}


def test_the_real_toolkit(cli, nvcc):
    toolkit = cli("doctor", "--nvcc", nvcc, "--json").json["toolkit"]
    assert f"release {toolkit['cuda']}," in run(nvcc, "--version").stdout
    assert toolkit["nvvm"] == toolkit["cuda"]


@pytest.mark.parametrize("setting", ["CUDACXX", "CUDAHOSTCXX"])
def test_the_trial_compile_takes_the_builds_host_compiler_and_no_architectures(
    cli, nvcc, monkeypatch, setting
):
    host = need_tool("g++")
    monkeypatch.setenv("NVCC_CCBIN", "/no/such/compiler")
    monkeypatch.setenv(setting, f"{nvcc} -ccbin {host}" if setting == "CUDACXX" else host)
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-arch=all -gencode arch=compute_80,code=sm_80")
    found = checks(cli("doctor", "--nvcc", nvcc, "--json").json)
    assert "stray-flags" in found and "broken" not in found


def test_a_misspelt_mode_is_found(cli, monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_UNSUPPORTED", "dropp")
    assert "use error or drop" in checks(cli("doctor", "--cuda=13.0", "--json").json)["bad-list"]


@pytest.mark.slow
def test_a_real_nvcc_with_a_newer_nvvm(cli, tmp_path):
    packages = ["cuda-toolkit[nvcc,cudart,crt]==13.0.*", "nvidia-nvvm==13.5.*"]
    run(sys.executable, "-m", "pip", "install", f"--target={tmp_path}", *packages)
    result = cli("doctor", "--nvcc", tmp_path / "nvidia/cu13/bin/nvcc", "--json")
    assert checks(result.json)["nvvm-mismatch"] == "nvcc 13.0 is paired with nvvm 13.5"


def test_a_broken_nvcc_and_torch_do_not_stop_the_rest(cli, tmp_path, monkeypatch):
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho rubbish\n")
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    monkeypatch.setenv("CUDACXX", str(tmp_path / "nvcc"))
    monkeypatch.syspath_prepend(tmp_path)
    with assume_gpu("9.0"):
        result = cli("doctor")
    assert result.status == 1
    assert all(text in result.out for text in ("rubbish", "reinstall torch", "assumed, 9.0"))


def test_torch_is_read_and_not_imported(cli, tmp_path, monkeypatch):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/version.py").write_text(
        "__all__ = ['cuda']\n__version__ = '2.6.0+cu126'\ncuda: Optional[str] = '12.6'\n"
    )
    (tmp_path / "torch/lib/libtorch_cuda.so").write_bytes(library("sm_80 sm_90"))
    monkeypatch.syspath_prepend(tmp_path)
    with assume_gpu("RTX 5090"):
        report = cli("doctor", "--cuda", "12.8", "--json").json
    assert report["torch"] == {
        "version": "2.6.0+cu126",
        "cuda": "12.6",
        "images": ["sm_80", "sm_90"],
    }
    assert "torch-misses-gpu" in checks(report)


DRIVER = """
int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
int cuInit(int flags) { return 803; }
int cuGetErrorName(int error, const char** name) {
  *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
  return 0;
}
"""


def test_a_driver_that_does_not_start_on_a_bare_machine(tmp_path):
    (tmp_path / "driver.c").write_text(DRIVER)
    run(need_tool("gcc"), "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=tmp_path)
    env = dict.fromkeys(["CUDACXX", "CUDA_HOME", "CUDA_PATH"])
    env |= {"LD_LIBRARY_PATH": tmp_path, "PATH": tmp_path, "PYTHONPATH": ROOT}
    result = run(sys.executable, "-S", "-m", "archflags", "doctor", "--json", env=env, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["driver"]) == (1, "12.8")
    assert (report["toolkit"], report["gpus"], report["torch"]) == (None, [], None)
    assert "SYSTEM_DRIVER_MISMATCH" in checks(report)["driver-broken"]

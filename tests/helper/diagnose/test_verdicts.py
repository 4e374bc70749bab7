"""Verdicts on made-up packages with the shapes of real ones, which test_wheels.py holds."""

import sys

import pytest

from archflags import _machine, assume_gpu
from archflags._cli import _progress
from tests.helper.binary.binaries import ar, elf, fatbin, library, linked, wheel
from tests.helper.binary.oracle import KERNEL, gencode
from tests.tools import run

ALL = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120"
SGLANG = "sm_80 sm_89 sm_90 sm_90a sm_100f sm_120a"


def relocatable(images, ptx, cudart):
    return {f"p/libb_cuda{cudart}.so": elf(fatbin(images), fatbin(f"{images} {ptx}"))}


PACKAGES = {
    "vllm": {
        "p/_C.so": library(*[ALL] * 4, "sm_100f", "sm_90a sm_120f", "sm_80 compute_80", "sm_75"),
        "p/fa2.so": library(*["sm_80 compute_80"] * 8),
        "p/fa3.so": library(*["sm_90a"] * 20),
    },
    "old vllm": {
        "p/_C.so": library(*["sm_75 sm_80 sm_90"] * 4, "sm_80 compute_80", "sm_90a"),
        "p/fa2.so": library(*["sm_80 compute_80"] * 8),
    },
    "sglang": {
        "p/flash.so": library(*["sm_80 sm_86 sm_90a"] * 37),
        "p/sm90/ops.so": library(*[SGLANG] * 3),
        "p/sm100/ops.so": library(*[SGLANG] * 3),
    },
    "one for each family": {
        "p/sm90/ops.so": library(*["sm_90a"] * 3),
        "p/sm100/ops.so": library("sm_100f sm_120f"),
    },
    "unlabelled families": {"p/hopper.so": library("sm_90a"), "p/ampere.so": library("sm_80")},
    "cublaslt": {
        "p/lt.so": library(
            *["sm_90a sm_120f"] * 9, *["sm_100"] * 8, "sm_80 sm_100", ALL, ALL, "sm_75", "sm_80"
        )
    },
    "a unit for each": {"p/a.so": library("sm_75", "sm_80", *["sm_90"] * 3, "sm_100", "sm_120")},
    "bitsandbytes": {
        **relocatable("sm_75 sm_80 sm_90", "compute_90", 126),
        **relocatable(ALL, "compute_120", 128),
    },
    "one special kernel": {"p/a.so": library(*["sm_80 sm_90"] * 4, "sm_120a")},
    "one unit with ptx": {"p/a.so": library(*["sm_80"] * 4, f"{ALL} compute_120")},
    "a small wide library": {"p/a.so": library(*["sm_80 sm_90"] * 60), "p/b.so": library(ALL)},
    "ptx and special kernels": {
        "p/a.so": library("sm_80 compute_80"),
        "p/b.so": library(*["sm_90a sm_100f"] * 3),
    },
}
GPUS = "7.5 8.0 8.9 9.0 10.0 12.0 12.1"
WORDS = {"yes": "yes", "yes with gaps": "gaps", "no": "no"}
VERDICTS = {
    "vllm": "gaps gaps gaps gaps gaps gaps gaps",
    "old vllm": "gaps gaps gaps yes no no no",
    "sglang": "no yes yes yes gaps gaps no",
    "one for each family": "no no no yes yes yes yes",
    "unlabelled families": "no gaps gaps gaps no no no",
    "cublaslt": "gaps gaps gaps gaps gaps gaps gaps",
    "a unit for each": "gaps gaps gaps gaps gaps gaps gaps",
    "bitsandbytes": "yes yes yes yes yes yes yes",
    "one special kernel": "no gaps gaps gaps no no no",
    "one unit with ptx": "no yes yes no no no no",
    "a small wide library": "no yes yes yes no no no",
    "ptx and special kernels": "no gaps gaps yes yes gaps gaps",
}


@pytest.fixture
def inspect(cli, tmp_path):
    def call(members, *options):
        (tmp_path / "p.whl").write_bytes(wheel(members))
        return cli("inspect", tmp_path / "p.whl", *options)

    return call


def used(verdict):
    return [each["file"].partition(".whl/p/")[2] for each in verdict["libraries"] if each["used"]]


@pytest.mark.parametrize("shape", PACKAGES)
def test_verdicts(inspect, shape):
    result = inspect(PACKAGES[shape], "--gpu", GPUS, "--json")
    verdicts = result.json["gpus"]
    assert " ".join(WORDS[each["verdict"]] for each in verdicts) == VERDICTS[shape]
    assert [each["ok"] for each in verdicts] == [each["verdict"] != "no" for each in verdicts]
    assert [bool(each["gaps"]) for each in verdicts] == ["gaps" in e["verdict"] for e in verdicts]
    assert result.status == ("no" in VERDICTS[shape].split())
    for each in inspect(PACKAGES[shape], "--gpu", GPUS, "--json", "--strict").json["gpus"]:
        assert each["ok"] == all(group["image"] for group in each["groups"])


def test_gaps_are_named(inspect):
    out = " ".join(inspect(PACKAGES["vllm"], "--gpu", "A100").out.split())
    assert "GPU 8.0 (A100, A30): yes with gaps" in out
    assert "fa3.so no every image is for a newer GPU" in out
    assert "3 of 8 translation units do not load: they are built for 9.0a;12.0f or 10.0f" in out


def test_the_build_for_a_family_is_chosen(inspect):
    verdicts = inspect(PACKAGES["sglang"], "--gpu", "8.0 9.0 12.0", "--json").json["gpus"]
    assert [used(each)[1] for each in verdicts] == ["sm100/ops.so", "sm90/ops.so", "sm100/ops.so"]
    out = inspect(PACKAGES["one for each family"], "--gpu", "12.0").out
    assert "By the build that the package loads: no with sm90/ops.so; yes with sm100/ops.so" in out


@pytest.mark.parametrize(
    ("cuda", "chosen", "gets"),
    [(None, 128, "native"), ("12.9", 128, "native"), ("12.7", 126, "JIT"), ("12.1", 126, "JIT")],
)
def test_the_build_for_a_cuda_release_is_chosen(inspect, cuda, chosen, gets):
    options = ["--gpu", "RTX 5090", "--json", *(["--cuda", cuda] if cuda else [])]
    [verdict] = inspect(PACKAGES["bitsandbytes"], *options).json["gpus"]
    assert (used(verdict), gets in verdict["reason"]) == ([f"libb_cuda{chosen}.so"], True)
    depends = "yes, by JIT with 12.6; yes with 12.8"
    assert [text.endswith(depends) for text in verdict["depends"]] == [True] * (not cuda)


def test_an_archive_is_one_library(cli, tmp_path):
    units = ["sm_80 sm_90", "sm_80 sm_90", "sm_80 sm_90 compute_90"]
    (tmp_path / "a.a").write_bytes(ar([(f"{i}.o", library(u)) for i, u in enumerate(units)]))
    [verdict] = cli("inspect", tmp_path / "a.a", "--gpu", "12.0", "--json").json["gpus"]
    assert (verdict["ok"], len(verdict["libraries"])) == (False, 1)


def test_only_a_device_links_own_units_fall_back_on_its_ptx(cli, tmp_path):
    (tmp_path / "a").write_bytes(elf(fatbin("sm_90", "sm_100f"), fatbin("sm_90 compute_90")))
    [verdict] = cli("inspect", tmp_path / "a", "--gpu", "12.0", "--json").json["gpus"]
    assert verdict["libraries"][0]["units"] == {"native": 0, "jit": 1, "nothing": 1}


def test_a_real_library_with_the_stray_unit_of_nvccs_link(cli, nvcc, tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL)
    run(nvcc, "-c", "-Xcompiler=-fPIC", *gencode("sm_90"), "k.cu", cwd=tmp_path)
    run(nvcc, "-shared", "-cudart=shared", "-arch=sm_75", "k.o", "-o", "k.so", cwd=tmp_path)
    report = cli("inspect", tmp_path / "k.so", "--gpu", "7.5 9.0", "--json").json
    assert list(report["images"]) == ["sm_75", "sm_90"]
    assert [each["verdict"] for each in report["gpus"]] == ["no", "yes"]
    [found] = report["gpus"][1]["libraries"]
    assert f"[libcudart.so.{found['libcudart']}" in run("readelf", "-d", tmp_path / "k.so").stdout
    assert found["host"] == run("uname", "-m").stdout.strip()


def test_a_library_that_keeps_its_kernels_elsewhere(cli, nvcc, tmp_path):
    """As cuFFT does, whose one fat binary is a packed sm_75 with nothing in it."""
    (tmp_path / "k.cu").touch()
    run(nvcc, "-fatbin", "-Xfatbin=-compress-all", *gencode("sm_75 sm_120"), "k.cu", cwd=tmp_path)
    verdicts = cli("inspect", tmp_path / "k.fatbin", "--gpu", "9.0 12.0", "--json").json["gpus"]
    assert [(each["verdict"], each["ok"]) for each in verdicts] == [("unknown", 0), ("yes", 1)]
    (tmp_path / "real.so").write_bytes(library("sm_90"))
    assert cli("inspect", tmp_path, "--gpu", "9.0", "--json").json["gpus"][0]["verdict"] == "yes"


@pytest.mark.parametrize(
    ("data", "gpu", "needs", "too_old", "branch"),
    [
        (library("sm_70+zstd"), "V100", "12.4", "535.104.05", 550),
        (library("sm_80 compute_80@8.7"), "12.0", "12.8", "12.6", 570),
        (library("sm_80 compute_80@8.7"), "8.0", "12.0", "470", 525),
        (linked("sm_90 compute_90@9.2"), "9.0", "13.0", "R575", 580),
        (linked("sm_90 compute_90@9.2"), "10.0", "13.2", " 13.1 ", 595),
    ],
    ids=["zstd", "ptx", "unused ptx", "runtime", "runtime and ptx"],
)
def test_the_driver_that_it_needs(inspect, data, gpu, needs, too_old, branch):
    members, spelt = {"a.so": data}, f"CUDA {needs} ({branch}) or later"
    assert inspect(members, "--gpu", gpu, "--json").json["gpus"][0]["driver"] == needs
    assert f"a driver for {spelt}" in inspect(members, "--gpu", gpu).out
    assert inspect(members, "--gpu", gpu, "--driver", branch).status == 0
    old = inspect(members, "--gpu", gpu, "--driver", too_old)
    assert (old.status, f"fix: update the driver to one for {spelt}" in old.out) == (1, True)


def test_ptx_that_is_too_new_in_a_few_units_is_a_gap(inspect):
    members = {"a.so": linked(ALL, ALL, "sm_80 compute_80@9.2")}
    assert inspect(members, "--gpu", "9.0", "--json").json["gpus"][0]["verdict"] == "yes"
    [verdict] = inspect(members, "--gpu", "9.0", "--driver", "580", "--json").json["gpus"]
    assert (verdict["verdict"], verdict["driver"]) == ("yes with gaps", "13.2")


@pytest.mark.parametrize(
    ("cudart", "options", "status"),
    [(12, [], 1), (13, [], 0), (12, ["--driver", "13.2"], 0), (12, ["--driver", "12.6"], 1)],
)
def test_an_orin_loads_desktop_code_from_cuda_13_2(inspect, cudart, options, status):
    members = {"a.so": linked("sm_80", machine="aarch64", cudart=cudart)}
    result = inspect(members, "--gpu", "Jetson AGX Orin", *options)
    assert (result.status, "CUDA 13.2" in result.out) == (status, True)


@pytest.mark.parametrize(
    ("machine", "options", "status", "says"),
    [
        ("x86_64", ["--gpu", "DGX Spark"], 1, True),
        ("x86_64", ["--gpu", "GH200"], 1, True),
        ("x86_64", ["--gpu", "12.1"], 0, True),
        ("x86_64", ["--gpu", "H100", "--host", "ARM64"], 1, True),
        ("x86_64", ["--gpu", "H100"], 0, False),
        ("aarch64", ["--gpu", "DGX Spark"], 0, False),
    ],
)
def test_the_host(inspect, machine, options, status, says):
    result = inspect({"a.so": linked("sm_90 sm_120f", machine=machine)}, *options)
    assert (result.status, "use a build for aarch64" in result.out + result.err) == (status, says)


def test_native_is_this_machine(inspect):
    other = "aarch64" if _machine.processor() == "x86_64" else "x86_64"
    with assume_gpu("9.0"):
        assert inspect({"a.so": linked("sm_90", machine=other)}, "--gpu", "native").status == 1


def test_a_runtime_of_another_major_release(inspect):
    members = {"a.so": linked("sm_90", cudart=12)}
    assert "needs: libcudart.so.12" in inspect(members, "--gpu", "9.0").out
    assert inspect(members, "--gpu", "9.0", "--cuda", "12.4").status == 0
    result = inspect(members, "--gpu", "9.0", "--cuda", "13.0")
    assert (result.status, "fix: use a build for CUDA 13" in result.out) == (1, True)


def test_dead_weight(cli, lib):
    path = lib(*["sm_120a sm_121a sm_120f"] * 2, "sm_120a sm_120f compute_120", "sm_90 sm_90a")
    assert cli("inspect", path, "--json").json["unused"] == [
        {"image": "sm_90", "count": 1, "bytes": 8},
        {"image": "sm_120f", "count": 2, "bytes": 16},
    ]
    assert "note: no known GPU takes sm_120f in 2 of these" in cli("inspect", path).out
    assert cli("inspect", lib("sm_35 sm_80 compute_80 sm_130"), "--json").json["unused"] == []


@pytest.fixture
def environment(tmp_path, monkeypatch):
    packages = {
        "good": linked("sm_80 sm_90"),
        "Hopper_only": linked("sm_90a"),
        "cuda99": linked("sm_80 sm_90", cudart=99),
        "pure": b"",
    }
    for name, data in packages.items():
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "RECORD").write_text(f"{name}_ops.so,,\n")
        (tmp_path / f"{name}_ops.so").write_bytes(data)
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libcudart.so.13").touch()
    monkeypatch.setattr("sys.path", [str(tmp_path), *(p for p in sys.path if "-packages" not in p)])
    return tmp_path


def test_a_whole_environment(cli, environment):
    result = cli("inspect", "--installed", "--gpu", "A100", "--gpu", "H100", "--json")
    found = {p["name"]: [each["ok"] for each in p["gpus"]] for p in result.json["packages"]}
    assert found == {"cuda99": [False, False], "good": [True, True], "Hopper_only": [False, True]}
    assert result.status == 1
    (environment / "cuda99_ops.so").write_bytes(linked("sm_90")[:100])
    with assume_gpu("9.0"):
        out = " ".join(cli("inspect", "--installed", "--host", "x86_64").out.split())
    assert "cuda99 1.0 unreadable" in out and "good 1.0 yes native sm_90" in out
    with assume_gpu(None):
        assert "good 1.0 8.0;9.0" in " ".join(cli("inspect", "--installed").out.split())


def test_long_work_shows_progress(cli, lib, monkeypatch):
    assert cli("inspect", lib("sm_90")).err == ""
    monkeypatch.setattr(_progress, "LOG_SECONDS", 0)
    assert "reading lib.so, translation unit 2" in cli("inspect", lib("sm_90", "sm_80")).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--installed"], "give either"),
        (["--kernels"], "name one with --gpu"),
        (["--gpu", "9.0", "--driver", "new"], "such as 12.8"),
        (["--gpu", "9.0", "--driver", "900"], "no record of driver 900"),
        (["--gpu", "9.0", "--host", "sparc"], "x86_64 or aarch64"),
    ],
)
def test_bad_options(cli, lib, options, message):
    with assume_gpu(None):
        result = cli("inspect", lib("sm_90"), *options)
    assert (result.status, result.out, message in result.err) == (2, "", True)

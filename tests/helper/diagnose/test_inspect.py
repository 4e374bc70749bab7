import pytest

from archflags import assume_gpu
from tests.helper.binary.binaries import elf, fatbin, library, wheel
from tests.helper.binary.oracle import KERNEL, gencode
from tests.tools import run


def test_images_and_groups(cli, lib):
    path = lib("sm_90a", "sm_120f sm_80 compute_80", "sm_80 compute_80 sm_120f")
    result = cli("inspect", path, "--json")
    assert (result.status, result.err) == (0, "")
    assert result.json["images"] == {
        "sm_80": {"count": 2, "bytes": 16},
        "compute_80": {"count": 2, "bytes": 16},
        "sm_90a": {"count": 1, "bytes": 8},
        "sm_120f": {"count": 2, "bytes": 16},
    }
    assert [(group["units"], group["images"]) for group in result.json["groups"]] == [
        (2, ["sm_80", "compute_80", "sm_120f"]),
        (1, ["sm_90a"]),
    ]
    assert "    1      2  sm_80 compute_80 sm_120f\n" in cli("inspect", path).out


@pytest.mark.parametrize(
    ("images", "gpu", "gets", "detail"),
    [
        ("sm_80", "8.6", "native", "sm_80"),
        ("sm_80 sm_86 compute_80", "8.9", "native", "sm_86"),
        ("sm_90 sm_90a compute_90a", "H100", "native", "sm_90a"),
        ("sm_120f", "DGX Spark", "native", "sm_120f"),
        ("sm_101a", "11.0", "native", "sm_101a"),
        ("compute_80 compute_90", "12.0", "jit", "compute_90"),
        ("compute_100f", "10.3", "jit", "compute_100f"),
        ("compute_120", "14.0", "jit", "compute_120"),
        ("sm_86", "8.0", "nothing", "every image is for a newer GPU"),
        ("sm_120a", "12.1", "nothing", "sm_120a loads on 12.0 alone"),
        ("sm_90 compute_90a", "10.0", "nothing", "compute_90a loads on 9.0 alone"),
        ("compute_100f", "12.0", "nothing", "does not load outside 10.x"),
        ("sm_80", "8.7", "nothing", "Tegra"),
    ],
)
def test_what_a_gpu_gets(cli, lib, images, gpu, gets, detail):
    result = cli("inspect", lib(images), "--gpu", gpu, "--json")
    (verdict,) = result.json["gpus"]
    assert verdict["groups"][0]["gets"] == gets
    if gets == "nothing":
        text = cli("inspect", lib(images), "--gpu", gpu).out
        assert result.status == 1
        assert detail in text
        assert f"fix: add {verdict['gpu']}" in text
    else:
        assert (result.status, verdict["groups"][0]["image"]) == (0, detail)


def test_only_strict_fails_on_a_lesser_group(cli, lib):
    path = lib("sm_90a", "sm_80 sm_90", "sm_80 sm_90")
    lenient = cli("inspect", path, "--gpu", "8.0")
    assert lenient.status == 0
    assert "no image for 8.0 in 1 of 3 translation units" in lenient.err
    assert cli("inspect", path, "--gpu", "8.0", "--strict").status == 1
    assert cli("inspect", path, "--gpu", "9.0", "--strict").status == 0


def test_several_gpus_and_native(cli, lib):
    assert cli("inspect", lib("sm_80"), "--gpu", "8.0,8.6", "--gpu", "L4").status == 0
    with assume_gpu("8.6", "9.0"):
        result = cli("inspect", lib("sm_80"), "--gpu", "native", "--json")
    assert [(gpu["gpu"], gpu["ok"]) for gpu in result.json["gpus"]] == [("8.6", 1), ("9.0", 0)]
    assert result.status == 1


@pytest.mark.parametrize(
    ("units", "gpu", "warns"),
    [
        (["sm_120"], "12.1", True),
        (["compute_90"], "10.0", True),
        (["sm_120", "sm_120", "sm_120a"], "12.1", True),
        (["sm_120", "sm_120", "sm_120f"], "12.1", False),
        (["sm_90"], "9.0", False),
    ],
)
def test_plain_code_on_blackwell(cli, lib, units, gpu, warns):
    result = cli("inspect", lib(*units), "--gpu", gpu)
    assert (result.status, "no FP4 instructions" in result.err) == (0, warns)


@pytest.mark.parametrize(
    ("inputs", "gpu", "status"),
    [
        (["sm_80 compute_80", "sm_80 compute_80"], "9.0", 0),
        (["sm_80 compute_80", "sm_80 compute_90"], "9.0", 0),
        (["sm_80 compute_80", "sm_80 compute_100"], "9.0", 1),
        (["sm_80 compute_80", "sm_80"], "9.0", 1),
        (["lto_80"], "8.0", 0),
    ],
)
def test_a_device_link_falls_back_on_the_ptx_of_all_its_inputs(cli, tmp_path, inputs, gpu, status):
    (tmp_path / "a").write_bytes(elf(fatbin("sm_80"), relocatable=fatbin(*inputs)))
    assert cli("inspect", tmp_path / "a", "--gpu", gpu, "--strict").status == status


def test_lto_code_alone_does_not_load(cli, lib):
    result = cli("inspect", lib("lto_90"), "--gpu", "9.0")
    assert result.status == 1
    assert "after its device link" in result.out


@pytest.mark.parametrize(
    ("images", "expect", "statuses"),
    [
        ("sm_90a sm_120f sm_75", " 9.0A, 12.0f;", ["present", "present"]),
        ("sm_120", "12.0f", ["lost suffix"]),
        ("sm_120a", "12.0a;12.1a", ["present", "missing"]),
        ("sm_120f", "12.0a", ["wrong suffix"]),
        ("sm_120a", "12.0", ["wrong suffix"]),
        ("sm_120f", "12.0", ["present"]),
        ("sm_90", "9.0+PTX", ["present", "missing"]),
        ("compute_90", "9.0", ["missing"]),
        ("sm_90a compute_90", "9.0a+PTX", ["present", "lost suffix"]),
        ("sm_110a", "10.1a", ["present"]),
        ("sm_61 sm_107a", "6.1 10.7a", ["present", "present"]),
        ("sm_90 compute_90", "Hopper", ["present", "present"]),
        ("lto_90", "9.0", ["missing"]),
    ],
)
def test_expect(cli, lib, images, expect, statuses):
    result = cli("inspect", lib(images), "--expect", expect, "--json")
    assert [entry["status"] for entry in result.json["expect"]] == statuses
    assert result.status == (set(statuses) != {"present"})


def test_strict_expect_fails_on_a_suffix_lost_in_some_units(cli, lib):
    path = lib("sm_120a", "sm_120", "sm_90a")
    assert cli("inspect", path, "--expect", "12.0a").status == 0
    assert cli("inspect", path, "--expect", "12.0a", "--strict").status == 1


def test_the_classic_failure_with_a_real_compiler(cli, nvcc, tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL)
    for name, images in {"bad.so": "sm_120", "good.so": "sm_120a sm_121a"}.items():
        run(nvcc, "-shared", "-Xcompiler=-fPIC", *gencode(images), "k.cu", "-o", name, cwd=tmp_path)
    bad = cli("inspect", tmp_path / "bad.so", "--expect", "12.0a;12.1a")
    assert bad.status == 1
    assert "lost suffix  built as sm_120, which lacks fp4_cvt, nvfp4_mma_sync" in bad.out
    assert "-gencode=arch=compute_121a,code=sm_121a" in bad.out
    assert cli("inspect", tmp_path / "good.so", "--expect", "12.0a;12.1a").status == 0


def test_a_wheel_names_its_files_harmlessly(cli, tmp_path):
    members = {"a\x1b[2J.so": library("sm_80"), "b.so": library("sm_80"), "c.so": library("sm_90")}
    (tmp_path / "a b$.whl").write_bytes(wheel(members))
    result = cli("inspect", tmp_path / "a b$.whl", "--gpu", "9.0")
    assert r"a\x1b[2J.so and 1 more" in result.out
    assert "\x1b" not in result.out + result.err


def test_no_gpu_code(cli, lib):
    assert cli("inspect", lib()).status == 1
    assert "pytest has no GPU code" in cli("inspect", "pytest").out
    assert cli("inspect", lib(), "--json", "--gpu", "9.0").json["images"] == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--expect", " "], "--expect is empty"),
        (["--expect", "9.0.a"], "did you mean 9.0a"),
        (["--gpu", "9"], "such as 9.0"),
        (["--gpu", ""], "names no GPU"),
        (["--gpu", "native"], "no GPU is visible"),
        (["--strict"], "add --gpu or --expect"),
    ],
)
def test_bad_options(cli, lib, options, message):
    with assume_gpu(None):
        result = cli("inspect", lib("sm_90"), *options)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_bad_paths(cli, tmp_path):
    (tmp_path / "cut.so").write_bytes(library("sm_90")[:-1])
    for path, message in {"cut.so": "truncated or corrupt", "absent": "there is no file"}.items():
        result = cli("inspect", tmp_path / path)
        assert (result.status, result.out) == (2, "")
        assert message in result.err

import itertools
from unittest.mock import ANY

import pytest

from archflags import ArchError, assume_gpu
from archflags._diagnose.suggestion import shortest_list
from archflags._rules.facts import RETIRED_GPUS
from archflags._rules.gpus import known_gpus, products, read_gpu, read_gpus
from archflags._rules.target import Image
from archflags._rules.toolkit import recorded_toolkit

# Spelled as on developer.nvidia.com/cuda-gpus and /cuda-legacy-gpus, and as the driver spells them.
NAMES = {
    121: "NVIDIA GB10 (DGX Spark); NVIDIA GB10; dgx-spark; Spark; sm_121a; SM121; cc 12.1",
    120: "NVIDIA RTX PRO 6000 Blackwell Server Edition; NVIDIA RTX PRO 4500 Blackwell; "
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition; NVIDIA RTX PRO 2000 Blackwell; "
    "NVIDIA RTX PRO 4000 Blackwell SFF Edition; GeForce RTX 5070 Ti; GeForce RTX 5050; "
    "NVIDIA GeForce RTX 5090 Laptop GPU; rtx5090; 5090; ＲＴＸ　５０９０; 5060 Ti",
    110: "Jetson T5000; Jetson T4000; Thor",
    103: "NVIDIA GB300; NVIDIA B300; GB300 NVL72",
    100: "NVIDIA GB200; NVIDIA B200; DGX B200; 100",
    90: "NVIDIA GH200; NVIDIA H200 NVL; NVIDIA H100 80GB HBM3; NVIDIA GH200 144GB HBM3e; Hopper",
    89: "NVIDIA L4; NVIDIA L40; NVIDIA L40S; NVIDIA RTX 6000 Ada Generation; "
    "NVIDIA RTX 4000 SFF Ada; GeForce RTX 4070 Ti SUPER; GeForce RTX 4050; RTX 4090 D",
    87: "Jetson AGX Orin; Jetson Orin NX; Jetson Orin Nano; Orin",
    86: "NVIDIA A40; NVIDIA A10G; NVIDIA A16; NVIDIA A2; NVIDIA RTX A6000; A6000; GeForce RTX 3090",
    80: "NVIDIA A100-SXM4-80GB; NVIDIA A100 80GB PCIe; NVIDIA A30",
    75: "Tesla T4; Quadro RTX 6000; NVIDIA TITAN RTX; GeForce RTX 2080 Ti; GeForce GTX 1650 Ti",
    72: "Jetson AGX Xavier; Jetson Xavier NX",
    70: "NVIDIA V100; Tesla V100-SXM2-16GB; Quadro GV100; NVIDIA TITAN V",
    61: "Tesla P4; NVIDIA TITAN Xp; NVIDIA TITAN X; GeForce GTX 1080 Ti",
    53: "Jetson Nano",
    52: "Tesla M60; GeForce GTX TITAN X; GeForce GTX 980 Ti; 980",
}


@pytest.mark.parametrize("gpu", NAMES)
def test_product_names(cli, gpu):
    names = NAMES[gpu].split("; ")
    assert {name: read_gpu(name) for name in names} == dict.fromkeys(names, gpu)
    unquoted = cli("suggest", *" ".join(names).split(), "--cuda", "12.9", "--json").json["gpus"]
    assert {entry["gpu"] for entry in unquoted} == {f"{gpu // 10}.{gpu % 10}"}


# As nvidia-smi and deviceQuery print them.
REPORTED = {
    120: "NVIDIA GeForce RTX 5090 D v2; NVIDIA RTX 6000D; "
    "NVIDIA RTX PRO 500 Blackwell Generation Laptop GPU",
    110: "NVIDIA Thor",
    103: "NVIDIA B300 SXM6 AC",
    90: "NVIDIA H20; NVIDIA H20-3e; NVIDIA H800 PCIe; NVIDIA GH200 144G HBM3e; "
    "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
    89: "NVIDIA L20; NVIDIA L2; NVIDIA L40S-48Q; NVIDIA GeForce RTX 3050 A Laptop GPU; "
    "NVIDIA RTX 3000 Ada Generation Laptop GPU",
    87: "Orin (nvgpu); NVIDIA Jetson Orin Nano Developer Kit",
    86: "NVIDIA RTX A1000 6GB Laptop GPU; NVIDIA GeForce RTX 2050; NVIDIA A10-24Q",
    80: "NVIDIA A800-SXM4-80GB; NVIDIA A100-PG509-200; GRID A100D-80C",
    75: "Quadro RTX 3000 with Max-Q Design; NVIDIA GeForce GTX 1660 SUPER; Quadro T2000",
    72: "Xavier",
    70: "Tesla V100-DGXS-32GB; Tesla V100S-PCIE-32GB",
    62: "NVIDIA Tegra X2",
    61: "TITAN X (Pascal); GeForce MX150",
    53: "NVIDIA Tegra X1",
    50: "GeForce GTX 960M; GeForce 940MX",
    37: "Tesla K80",
    35: "GeForce GTX TITAN; GeForce GTX TITAN Black; Tesla K40m",
    20: "Quadro 4000",
}


@pytest.mark.parametrize("gpu", REPORTED)
def test_names_that_drivers_print(gpu):
    names = REPORTED[gpu].split("; ")
    assert read_gpus(names) == [(ANY, gpu)] * len(names)
    assert {name: read_gpu(name) for name in names} == dict.fromkeys(names, gpu)


def test_every_product_reads_back():
    shared = {"GT 730", "GTX 860M"}  # each was sold with two different chips
    for gpu in (*RETIRED_GPUS, *known_gpus()):
        names = set(products(gpu)) - shared
        assert {name: read_gpu(name) for name in names} == dict.fromkeys(names, gpu)


@pytest.mark.parametrize(
    "name", ["RTX 6000", "RTX 4500", "RTX 3000", "TITAN", "GT 730", "Blackwell", "Nano", "Jetson"]
)
def test_an_ambiguous_name_is_not_guessed(name):
    with pytest.raises(ArchError, match="could be several GPUs"):
        read_gpu(name)


@pytest.mark.parametrize(
    "name", ["H100 B200", "RTX 9090", "H30", "", "NVIDIA", "RTX 5500", "Quadro 3500", "x" * 9999]
)
def test_an_unknown_name_is_not_guessed(name):
    with pytest.raises(ArchError, match="is not a GPU that archflags knows"):
        read_gpu(name)


@pytest.mark.parametrize(
    ("gpus", "cuda", "expected"),
    [
        (["RTX 5090", "DGX Spark", "B300", "9.0"], "13.0", "9.0a;10.3a;12.0f"),
        (["rtx", "5090,dgx", "spark;", "H100", "H200"], "13.0", "9.0a;12.0f"),
        (["B200", "GB300"], "13.0", "10.0f"),
        (["10.3", "10.7"], "13.5", "10.3f"),
        (["10.7"], "13.0", "10.3f"),
        (["B200", "RTX 5090"], "12.8", "10.0a;12.0a"),
        (["Thor", "B200"], "12.9", "10.0a;10.1a"),
        (["A100", "RTX 3090", "L4", "Orin"], "13.0", "8.0;8.7;8.9"),
        (["V100", "T4"], "12.6", "7.0;7.5"),
    ],
)
def test_lists(cli, gpus, cuda, expected):
    result = cli("suggest", *gpus, "--cuda", cuda)
    assert (result.status, result.out.splitlines()[0]) == (0, f'TORCH_CUDA_ARCH_LIST="{expected}"')
    assert cli("flags", expected, "--cuda", cuda).err == ""


def test_no_shorter_list_exists():
    toolkit = recorded_toolkit("13.5")
    needs = {80: "bf16_mma", 86: "bf16_mma", 89: "fp8_mma", 90: "wgmma", 100: "tcgen05"}
    needs |= {103: "tcgen05", 110: "tcgen05", 120: "nvfp4_mma_sync", 121: "nvfp4_mma_sync"}
    served = {
        target: {
            g for g in needs if Image(target).runs_on(g) and needs[g] in toolkit.features(target)
        }
        for target in toolkit.targets
    }
    for gpus in map(set, itertools.combinations(needs, 3)):
        chosen = shortest_list(gpus, toolkit)
        assert gpus <= set().union(*(served[image.target] for image in chosen))
        for shorter in itertools.combinations(served.values(), len(chosen) - 1):
            assert not gpus <= set().union(*shorter)


def test_the_trade_off(cli):
    line = cli("suggest", "B200", "B300", "5090", "--cuda", "13.0").out.splitlines()[-1]
    assert "10.0a;10.3a for 10.0f (adds fp4_cvt_stochastic), or 12.0f for 12.0a" in line


def test_the_visible_gpus_by_default(cli):
    with assume_gpu("12.0", "12.1"):
        assert cli("suggest", "--cuda", "13.0", "--json").json["list"] == "12.0f"


@pytest.mark.parametrize(
    ("gpus", "cuda", "status", "message"),
    [
        (["DGX Spark"], "12.8", 1, "use CUDA 12.9 or later"),
        (["V100"], "13.0", 1, "use CUDA 12.9 or earlier"),
        (["Tesla K80"], "12.6", 1, "use CUDA 11.8 or earlier"),
        (["GTX 680"], "13.0", 1, "use CUDA 10.2 or earlier"),
        (["4.0"], "13.0", 2, "check the capability\n"),
        (["13.0"], "13.0", 2, "13.0 is not a GPU"),
        (["H100", "RTX 5009"], "13.0", 2, "did you mean RTX 50"),
        (["H100", "Blackwell"], "13.0", 2, "could be several"),
        ([], "13.0", 2, "no GPU is visible"),
    ],
)
def test_refusals(cli, gpus, cuda, status, message):
    with assume_gpu(None):
        result = cli("suggest", *gpus, "--cuda", cuda)
    assert (result.status, result.out) == (status, "")
    assert message in result.err

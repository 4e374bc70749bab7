"""Verdicts on published wheels, against cuobjdump and each package's own loader. About 2 GB."""

import ast
import collections
import functools
import glob
import os
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from archflags._binary import CodeReader, demangle, is_marker, read_units, short_name
from tests.helper.binary.oracle import LINUX, cuobjdump_images, disassembly, download
from tests.tools import cuobjdump

pytestmark = pytest.mark.slow
GPUS = [75, 80, 89, 90, 100, 120, 121]
WORDS = {"yes": "yes", "yes with gaps": "gaps", "no": "no"}
VLLM, SGLANG, BITSANDBYTES = "vllm==0.35.0", "sglang-kernel==0.4.10", "bitsandbytes==0.50.2"
VERDICTS = {
    VLLM: "gaps gaps gaps gaps gaps gaps gaps",
    SGLANG: "no gaps gaps yes gaps gaps no",
    "nvidia-cublas==13.1.2.11": "gaps gaps gaps gaps gaps gaps gaps",
    BITSANDBYTES: "yes yes yes yes yes yes yes",
    "torch==2.14.1": "gaps yes yes yes yes yes yes",
    "cupy-cuda13x==14.2.0": "yes yes yes yes yes yes yes",
    "onnxruntime-gpu==1.32.0": "gaps gaps gaps gaps no gaps no",
    "nvidia-nccl-cu13==2.32.7": "gaps gaps gaps gaps yes gaps gaps",
}


@pytest.fixture
def unpacked(tmp_path):
    def unpack(requirement):
        shutil.unpack_archive(download(requirement, LINUX, tmp_path), tmp_path / "site", "zip")
        return tmp_path / "site"

    yield unpack
    shutil.rmtree(tmp_path)


def verdicts(cli, folder, *options):
    return cli("inspect", folder, "--gpu", " ".join(map(str, GPUS)), "--json", *options).json[
        "gpus"
    ]


def loads(image, gpu):
    """The rule of NVIDIA's programming guide, for desktop GPUs."""
    kind, number, suffix = re.fullmatch(r"(\w+)_(\d+)([af]?)", image).groups()
    same_family = int(number) // 10 == gpu // 10 or (kind, suffix) == ("compute", "")
    return int(number) == gpu if suffix == "a" else same_family and int(number) <= gpu


def function_of(path, name, **context):
    """A function of a package that cannot be imported here, with the others of its file."""
    body = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)]
    scope = {"os": os, "re": re, "glob": glob, "functools": functools, "Path": Path, **context}
    scope |= {"logger": MagicMock(), "__file__": str(path)}
    source = "from __future__ import annotations\n" + ast.unparse(ast.Module(body, []))
    exec(source, scope)
    return scope[name]


@pytest.mark.parametrize("requirement", VERDICTS)
def test_verdicts(cli, unpacked, requirement):
    found = verdicts(cli, unpacked(requirement))
    assert " ".join(WORDS[each["verdict"]] for each in found) == VERDICTS[requirement]
    files = {each["file"] for verdict in found for each in verdict["libraries"] if each["used"]}
    listings = {file: cuobjdump_images(file) for file in files}
    for gpu, verdict in zip(GPUS, found, strict=True):
        for each in (each for each in verdict["libraries"] if each["used"]):
            fitting = [image for image in listings[each["file"]] if loads(image, gpu)]
            native = [image for image in fitting if image.startswith("sm_")]
            assert (each["verdict"] != "no") == bool(fitting), (gpu, each)
            assert bool(native) <= each["units"]["native"] <= len(native), (gpu, each)


def test_sglangs_loader_takes_the_library_that_we_judge(cli, unpacked):
    folder = unpacked(SGLANG) / "sgl_kernel"
    for gpu, verdict in zip(GPUS, verdicts(cli, folder), strict=True):
        torch, importlib = MagicMock(), MagicMock()
        importlib.util.module_from_spec.return_value.__file__ = "loaded"
        torch.cuda.get_device_properties.return_value.configure_mock(
            major=gpu // 10, minor=gpu % 10
        )
        context = {"torch": torch, "importlib": importlib}
        function_of(folder / "load_utils.py", "_load_architecture_specific_ops", **context)()
        used = [e["file"] for e in verdict["libraries"] if e["used"] and "common_ops" in e["file"]]
        assert used == [importlib.util.spec_from_file_location.call_args[0][1]]


def test_bitsandbytes_loader_takes_the_library_that_we_judge(cli, unpacked):
    folder = unpacked(BITSANDBYTES) / "bitsandbytes"
    torch = SimpleNamespace(version=SimpleNamespace(hip=None))
    context = {"PACKAGE_DIR": folder, "DYNAMIC_LIBRARY_SUFFIX": ".so"}
    loader = function_of(
        folder / "cextension.py", "get_cuda_bnb_library_path", torch=torch, **context
    )
    for cuda in (11, 7), (12, 0), (12, 4), (12, 5), (12, 8), (12, 9), (13, 0), (13, 5):
        theirs = loader(SimpleNamespace(cuda_version_tuple=cuda))
        for gpu, verdict in zip(
            GPUS, verdicts(cli, folder, "--cuda", "{}.{}".format(*cuda)), strict=True
        ):
            assert [e["file"] for e in verdict["libraries"] if e["used"]] == [str(theirs)]
            assert ("JIT" in verdict["reason"]) == (gpu >= 100 and cuda < (12, 8))


def test_vllms_kernels_and_stubs(unpacked):
    """Every name. Of the code, a stub of each kind in each image and a sample of the rest."""
    path = unpacked(VLLM) / "vllm/_C_stable_libtorch.abi3.so"
    entries = [e for unit in read_units(path, CodeReader(ptx=False)) for e in unit.entries]
    ours = [(e.name, kernel) for e in entries if e.code for kernel in e.code.kernels]
    theirs = [
        (re.search(r"arch = (\w+)", part)[1], name)
        for part in cuobjdump("-res-usage", path).split("Fatbin elf code:")[1:]
        for name in re.findall(r"Function (\S+):", part)
    ]
    assert sorted((image, kernel.name) for image, kernel in ours) == sorted(theirs)

    stubs = sorted({(image, k.stub, k.name) for image, k in ours if k.stub})
    labels = map(short_name, demangle([name for *_, name in stubs]))
    sample = {(label, why): name for label, (_, why, name) in zip(labels, stubs, strict=True)}
    others = sorted({k.name for _, k in ours if len(k.name) < 500 and not is_marker(k.name)})
    names = {*sample.values(), *random.Random(0).sample(others, 20)}
    reasons = {(image, kernel.name): kernel.stub for image, kernel in ours}
    seen = collections.Counter()
    for image, functions in disassembly(path, "-fun", ",".join(names)):
        for name, code in functions.items():
            text = " ".join(each.mnemonic for each in code)
            writes = re.search(r"\b(STG?|ATOMG?|REDG?|UTMASTG|UTMAREDG|UBLKCP)\b", text)
            in_place_of_mma = text.count("BPT") > 10 and "MMA" not in text
            assert bool(reasons[image, name]) == (in_place_of_mma or not writes), (image, name)
            seen[reasons[image, name]] += 1
    assert len(seen) >= 5 and seen[""] > 100

"""The reader against cuobjdump on other projects' wheels. These download about 800 MB."""

import os
import sys
import zipfile
from collections import Counter, defaultdict

import pytest

from archflags._binary import read_units
from tests.helper.binary.oracle import (
    KERNEL,
    LINUX,
    cuobjdump_images,
    download,
    gencode,
    our_images,
)
from tests.tools import run

pytestmark = pytest.mark.slow
# cuobjdump 13.5 stops in this file with "Invalid ELF", so this is the listing of cuobjdump 12.9.
RECORDED = {
    "bitsandbytes/libbitsandbytes_cuda121.so": sorted(
        Counter(
            sm_60=7, sm_70=7, sm_75=7, sm_80=7, sm_86=7, sm_89=7, sm_90=7, compute_90=6
        ).elements()
    )
}


def images_by_member(wheel):
    images = defaultdict(list)
    for unit in read_units(wheel):
        images[unit.file.removeprefix(f"{wheel}/")] += [entry.name for entry in unit.entries]
    # Sorted, because cuobjdump lists relocatable code last wherever it lies in the file.
    return {member: sorted(names) for member, names in images.items()}


@pytest.mark.parametrize(
    "requirement",
    ["torch==2.14.1", "bitsandbytes==0.50.2", "cupy-cuda13x==14.2.0", "nvidia-nvjpeg==13.3.2.43"],
)
def test_linux_wheels(requirement, tmp_path):
    wheel = download(requirement, LINUX, tmp_path)
    theirs = {}
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            # Chosen without our reader, so that a library that it overlooks is noticed.
            if (data := archive.read(name)).startswith(b"\x7fELF") and b"\0.nv_fatbin\0" in data:
                file = archive.extract(name, tmp_path)
                theirs[name] = RECORDED.get(name) or sorted(cuobjdump_images(file))
                os.remove(file)
    assert theirs
    assert images_by_member(wheel) == theirs


def test_a_windows_wheel_holds_what_its_linux_twin_does(tmp_path):
    windows = download("cupy-cuda13x==14.2.0", ["win_amd64"], tmp_path / "windows")
    linux = download("cupy-cuda13x==14.2.0", LINUX, tmp_path / "linux")

    def by_module(wheel):
        return {name.split(".")[0]: images for name, images in images_by_member(wheel).items()}

    assert "sm_120f" in by_module(windows)["cupy/cuda/cub"]
    assert by_module(windows) == by_module(linux)


def test_concatenated_builds(tmp_path):
    toolkit = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,cuobjdump]==13.5.0"
    run(sys.executable, "-m", "pip", "install", f"--target={tmp_path}", toolkit)
    tools = tmp_path / "nvidia/cu13/bin"
    (tmp_path / "k.cu").write_text(KERNEL)
    images = "sm_80 sm_86 compute_80 compute_86 sm_100f sm_103a sm_120f sm_121a compute_121a"
    for options in (["-c"], ["-dc"], ["-c", "-G"], ["-c", "-lineinfo", "--compress-mode=size"]):
        run(tools / "nvcc", "--concat", *options, *gencode(images), "k.cu", cwd=tmp_path)
        ours = our_images(tmp_path / "k.o")
        assert ours == cuobjdump_images(tmp_path / "k.o", tools / "cuobjdump")
        assert sorted(ours) == sorted(images.split())

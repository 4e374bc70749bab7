"""The emulated MMA and the shipped one against CuTe's, with no GPU."""

import re
from pathlib import Path

import pytest

from tests.csrc.sm100.host import cutlass_root
from tests.tools import ROOT, cuobjdump, run

HERE = Path(__file__).parent
LAYOUT = Path("sm12x/mma_layout.h")

# In the order of check_layout.cpp: a mistake in each layout.
MISTAKES = {
    "a": ("k / 32 * 16 + row / 8 * 8", "k / 32 * 8 + row / 8 * 16"),
    "b": ("k / 32 * 8 + k % 8", "k / 32 * 8 + (k ^ 1) % 8"),
    "a's scales": ("thread_id + row / 8", "thread_id + 1 - row / 8"),
    "b's scales": ("thread_id, k / 16", "thread_id, 3 - k / 16"),
    "sums": ("lane % 4 * 2 + value % 2", "lane % 4 + value % 2 * 4"),
}


def compile_with_cute(nvcc, source, output, *options):
    folders = ROOT / "csrc", ROOT / "csrc/include", ROOT / "archflags/include"
    includes = [f"-I{folder}" for folder in (*folders, cutlass_root() / "include")]
    run(nvcc, "-std=c++17", *options, *includes, HERE / source, "-o", output)
    return output


def compare_layouts(nvcc, folder, headers):
    options = f"-I{headers}", "-U__NVCC__", "--no-device-link", "--cudart=none"
    return run(compile_with_cute(nvcc, "check_layout.cpp", folder / "check", *options)).stdout


def test_every_lane_holds_what_cute_says(nvcc, tmp_path):
    values_to_a_lane = 32 + 16 + 2 * 64 + 4 * 64 + 4  # scales count once for each selector
    report = compare_layouts(nvcc, tmp_path, HERE / "include")
    assert report == f"compared {32 * values_to_a_lane}\n"


def test_a_mistake_in_any_layout_is_seen(nvcc, tmp_path):
    text = (HERE / "include" / LAYOUT).read_text()
    for right, wrong in MISTAKES.values():
        assert text.count(right) == 1
        text = text.replace(right, wrong)
    (tmp_path / LAYOUT).parent.mkdir()
    (tmp_path / LAYOUT).write_text(text)
    report = compare_layouts(nvcc, tmp_path, tmp_path)
    assert set(re.findall(r"^(.*): lane", report, re.MULTILINE)) == set(MISTAKES)


@pytest.fixture(scope="module")
def machine_code(nvcc, tmp_path_factory):
    """The disassembly of each kernel of check_instruction.cu, with its encoding."""
    cubin = tmp_path_factory.mktemp("instruction") / "check.cubin"
    options = "-cubin", "-gencode=arch=compute_120a,code=sm_120a", "-DARCHFLAGS_NAMESPACE=sm12x"
    compile_with_cute(nvcc, "check_instruction.cu", cubin, *options)
    parts = re.split(r"Function : (\w+)", cuobjdump("-sass", cubin))[1:]
    return {name: text.split() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def test_the_shipped_instruction_is_cutes_and_its_parts_are_the_manuals_selectors(machine_code):
    shipped = machine_code["shipped"]
    assert sum(word.startswith("OMMA.SF.16864") for word in shipped) == 1
    assert shipped == machine_code["from_cute"]
    selected = machine_code["shipped_1_2"]
    assert selected == machine_code["manual_1_2"]
    assert selected not in (machine_code["manual_0_2"], machine_code["manual_1_3"])

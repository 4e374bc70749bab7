"""One call of `archflags flags` to a line.

vllm.jsonl records which of a user's GPUs get machine code or JIT from vLLM 0.35.0's own CMake
function, for pairs of a kernel's list and the user's.
"""

import json

import pytest

from archflags._rules.target import Image
from tests.tools import ROOT

RESULTS = ("list", "images", "status", "mentions", "notice", "serves")


def cases(name):
    lines = (ROOT / "tests/helper/rules" / name).read_text(encoding="utf-8").splitlines()
    return pytest.mark.parametrize("case", [*map(json.loads, lines)], ids=range(1, len(lines) + 1))


def check(cli, case):
    """Returns stderr, if the call is meant to succeed."""
    options = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in case.items()
        if name not in RESULTS
    ]
    status, out, err = cli("flags", case["list"], *options)
    assert status == case.get("status", 0)
    assert case.get("mentions", "") in err
    assert out.split() == [
        f"-gencode=arch=compute_{image.partition('_')[2]},code={image}"
        for image in case.get("images", [])
    ]
    assert err or not (status or case.get("notice"))
    return "" if status else err


@cases("arch-lists.jsonl")
def test_list(cli, case):
    # Choosing by archs always changes these lists, so it always gives a notice.
    assert bool(check(cli, case)) == (case.get("notice", False) or "archs" in case)


@cases("declarations.jsonl")
def test_declaration(cli, case):
    check(cli, case)


@cases("vllm.jsonl")
def test_every_gpu_gets_at_least_what_vllm_gave_it(cli, case):
    result = cli(
        "flags", case["list"], "--archs", case["archs"], "--nearest", "--cuda=13.4", "--json"
    )
    images = [Image.from_name(name) for name in result.json["images"]]
    for gpu, how in case["serves"].items():
        loaded = [image for image in images if image.runs_on(int(gpu.replace(".", "")))]
        assert any(how == "jit" or not image.ptx for image in loaded), gpu

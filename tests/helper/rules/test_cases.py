import json

import pytest

from tests.tools import ROOT

LINES = (ROOT / "tests/helper/rules/arch-lists.jsonl").read_text(encoding="utf-8").splitlines()
OPTIONS = ("cuda", "dialect", "requires", "archs", "unsupported")


@pytest.mark.parametrize(
    "case", [json.loads(line) for line in LINES], ids=lambda case: case["list"]
)
def test_case(cli, case):
    options = [f"--{name}={case[name]}" for name in OPTIONS if name in case]
    status, out, err = cli("flags", case["list"], *options)
    assert status == case.get("status", 0)
    if status:
        assert out == ""
        assert err and case.get("mentions", "") in err
        return
    assert out.split() == [
        f"-gencode=arch=compute_{image.partition('_')[2]},code={image}" for image in case["images"]
    ]
    # Choosing by archs always changes these lists, so it always gives a notice.
    assert bool(err) == (case.get("notice", False) or "archs" in case)

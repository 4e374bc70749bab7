"""The plan as a value, its macros, and files that several declarations share."""

import cProfile
from pathlib import Path

import pytest

import archflags
from archflags import ArchError, Source
from archflags._rules.plan import make_plan
from archflags._rules.toolkit import recorded_toolkit

TOOLKIT = recorded_toolkit("13.0")


def names(planned):
    return " ".join(image.name for image in planned.images)


def test_a_plan_answers_without_printing_or_failing(capsys):
    hopper = Source("hopper.cu", requires="wgmma", define="WGMMA")
    fp4 = Source("fp4.cu", requires="fp4_cvt", required=True, define_absent="FP4=0")
    plan = archflags.plan(["a.cu", hopper, fp4], toolkit="13.0", default="7.0 9.0", ptx="newest")
    assert capsys.readouterr() == ("", "")
    assert list(plan) == ["a.cu", hopper, fp4]
    assert str(plan.arch_list) == "9.0+PTX"
    assert names(plan[Path("a.cu").absolute()]) == "sm_90 compute_90"
    assert plan[hopper].flags == plan["./hopper.cu"].flags == [plan[hopper].images[0].flag]
    assert (names(plan[hopper]), plan[hopper].left_out) == ("sm_90a", None)
    assert plan[fp4].flags == [] and "requires fp4_cvt" in plan[fp4].left_out
    assert plan.defines == ["FP4=0", "WGMMA"]
    assert plan.notices[0].startswith("dropped 7.0")
    assert plan.notices[-1].startswith("hopper.cu: 9.0+PTX is built as 9.0a")
    assert "b.cu" not in plan and Source("hopper.cu") not in plan and 3 not in plan


def test_a_declaration_beats_a_plain_path():
    plan = archflags.plan(["a.cu", Source("a.cu", gpus="9.x")], "8.0", "13.0")
    assert plan["a.cu"].left_out


def test_a_long_declaration_has_a_short_name():
    assert str(Source([f"src/{i}.cu" for i in range(150)])) == "0.cu, 1.cu, 2.cu and 147 more"


def test_macros():
    def defines(*declared):
        sources = [Source(f"{i}.cu", **each) for i, each in enumerate(declared)]
        return archflags.plan(sources, "9.0", "13.0").defines

    switch = {"define": "X=1", "define_absent": "X=0 STUB"}
    assert defines(switch) == ["X=1"]
    assert defines({**switch, "gpus": "8.x"}) == ["STUB", "X=0"]
    assert defines({**switch, "gpus": "8.x"}, switch) == ["STUB", "X=1"]
    assert defines({"define": "X"}, {"define": "X=1"}, {"define": "X=2", "gpus": "8.x"}) == ["X"]
    with pytest.raises(ArchError, match=r"0\.cu defines X and 1\.cu defines X=2"):
        defines({"define": "X"}, {"define": "X=2"})


def test_a_shared_file_is_compiled_once_for_the_union():
    old = Source(["old.cu", "both.cu"], "tma", gpus="12.x", allow_stubs="one")
    new = Source(["./both.cu"], ["tma", "fp4_cvt"], allow_stubs="two")
    absent = Source("both.cu", archs="8.0")
    row = Source("both.cu", gpus="9.x", op="gemm", variant="sm90")
    sources = [absent, old, row, new]
    plan = make_plan(archflags.resolve("9.0 10.0 12.0+PTX", TOOLKIT), TOOLKIT, sources)
    assert [(g.source.paths, names(g.fit), g.needs.requires) for g in plan.built] == [
        (("old.cu",), "sm_120 compute_120", ("tma",)),
        (("both.cu",), "sm_100f sm_120f compute_120", ("tma",)),
        (("both.cu",), "sm_90", ()),
    ]
    assert plan.built[1].source.allow_stubs == ("one", "two")
    assert "12.0 is built as 12.0f: nvcc refuses" in plan.describe()[-1]
    value = archflags.plan(sources, plan.arch_list, TOOLKIT)
    assert value["both.cu"] == value[new] == (plan.built[1].fit.images, None)
    assert [names(value[each]) for each in (absent, old, row)] == [
        "",
        "sm_120 compute_120",
        "sm_90",
    ]


def test_work_grows_in_step_with_the_sources():
    def calls(count):
        sources = [Source([f"{i}.cu", "shared.cu"], gpus=">=8.0") for i in range(count)]
        with cProfile.Profile() as profile:
            archflags.plan(sources, "8.0 9.0", "13.0")
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(300) < 10.5 * calls(30)

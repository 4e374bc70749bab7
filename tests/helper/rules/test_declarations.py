"""Each declaration's rule at its edges, as people type it, and a project's two settings."""

import inspect

import pytest

import archflags
from archflags import ArchError, NotServedError, Source
from archflags._choose import choose
from archflags._rules.declaration import Needs
from archflags._rules.fit import could_serve
from archflags._rules.gpus import known_gpus
from archflags._rules.toolkit import recorded_toolkit
from tests.helper.rules.test_lists import built


@pytest.mark.parametrize(
    ("text", "toolkit", "needs", "expected"),
    [
        ("8.6+PTX", "13.0", {"archs": "8.0+PTX"}, "sm_80 compute_80 compute_86"),
        ("12.0+PTX", "13.0", {"archs": "8.0+PTX"}, "compute_80"),
        ("compute_80", "13.0", {"archs": "8.0+PTX"}, "compute_80"),
        ("8.7", "13.0", {"archs": "8.0+PTX"}, "compute_80"),
        ("9.0", "13.0", {"archs": "8.0+PTX 9.0a"}, "sm_90a"),
        ("12.0", "13.0", {"archs": "8.0+PTX 9.0+PTX"}, "compute_80"),
        ("12.0", "13.0", {"archs": "7.0+PTX 8.0+PTX"}, "compute_80"),
        ("8.0", "13.0", {"archs": "8.0 8.0+PTX"}, "sm_80 compute_80"),
        ("10.0a", "13.0", {"archs": "10.0 10.0f 10.0a", "nearest": True}, "sm_100a"),
        ("10.3", "13.0", {"archs": "10.0a 10.0f 10.3", "nearest": True}, "sm_103"),
        ("10.0 10.3", "13.0", {"archs": "10.0f 10.3f", "nearest": True}, "sm_100f sm_103f"),
        ("12.0", "13.0", {"archs": "8.0+PTX 12.1a", "nearest": True}, "compute_80 sm_121a"),
        ("11.0", "12.9", {"archs": "10.0f 10.3f 11.0f", "nearest": True}, "sm_101f"),
        ("9.0 10.0 12.0", "13.0", {"prefer": "10.0 a"}, "sm_90a sm_100 sm_120a"),
        ("12.0", "12.8", {"prefer": "f a"}, "sm_120a"),
        ("11.0", "12.9", {"prefer": "11.0f"}, "sm_101f"),
        ("12.0f 10.0a", "13.0", {"prefer": "12.0a 10.0f"}, "sm_100a sm_120f"),
        ("12.0 compute_90", "13.0", {"prefer": "a+PTX"}, "compute_90a sm_120a"),
        ("compute_120", "13.0", {"prefer": "f a+PTX"}, "compute_120"),
        ("12.0+PTX", "13.0", {"prefer": "a", "requires": "fp4_cvt"}, "sm_120a"),
        ("12.0+PTX", "13.0", {"prefer": "f", "requires": "tma"}, "sm_120f compute_120"),
        ("12.0", "13.0", {"prefer": "a", "archs": "12.0a 12.1a"}, "sm_120a"),
        ("all", "13.0", {"gpus": ">=8.0 <10.0 !=8.7"}, "sm_80 sm_86 sm_88 sm_89 sm_90"),
        ("all", "13.0", {"gpus": "8.x 12.1 >8.7"}, "sm_88 sm_89 sm_121"),
        ("all", "13.0", {"gpus": ">8.x <=11.x !=10.x"}, "sm_90 sm_110"),
        ("12.0+PTX", "13.0", {"gpus": "12.0", "archs": "12.1a"}, "sm_121a"),
        ("10.0 10.1", "12.9", {"gpus": "11.x"}, "sm_101"),
        ("10.0 11.0", "12.9", {"gpus": "10.x"}, "sm_100"),
        ("10.3 11.0", "13.0", {"gpus": "10.1"}, "sm_110"),
        ("8.0", "13.0", {"min_cuda": "12.10"}, "sm_80"),
        ("9.0a", "13.0", {"ptx": "newest", "requires": "wgmma"}, "sm_90a"),
        ("9.0a", "13.0", {"ptx": "newest", "requires": "tma"}, "sm_90a compute_90"),
        ("12.0a", "13.0", {"ptx": "newest", "archs": "12.0a 12.1a"}, "sm_120a"),
        ("12.0f+PTX", "13.0", {"ptx": " Newest"}, "sm_120f compute_120 compute_120f"),
    ],
)
def test_fitting(text, toolkit, needs, expected):
    assert built(text, toolkit, **needs) == expected


@pytest.mark.parametrize(
    ("name", "clean", "typed"),
    [
        ("gpus", ">=8.0 <10.0", [">= 8.0, < 10.0", ">=8.0<10.0", [">=80", "<SM_100"], ">=8;<10"]),
        ("gpus", "9.x 12.1", ["\ufeff9.X\r\n'121'", "９．ｘ，１２．１", ["9.*", 12.1]]),
        ("prefer", "12.0f a+PTX", ["SM_120F;A+ptx", ["120f", '"a+PTX"'], "12.0f\xa0a+PTX, 12.0f"]),
        ("min_cuda", "13.0", ["13", 13.0, " '13.0.88'\n", (13, 0)]),
        ("archs", "7.5 8.0+PTX", ["7.5;8.0+ptx;", ["75", "sm_80+PTX"]]),
        ("define", "A B=2", ["A;B=2", " A,\nB=2 ", ["A", "B=2"], {"A": None, "B": 2}]),
    ],
)
def test_spellings_of_one_declaration(name, clean, typed):
    assert {Source("a.cu", **{name: each}) for each in typed} == {Source("a.cu", **{name: clean})}
    assert Source("a.cu", **{name: clean}) != Source("a.cu")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"archs": "12.0f+PTX"}, "write 12.0f or 12.0+PTX"),
        ({"nearest": True}, "give archs too"),
        ({"gpus": "8"}, "write 8.0 or 8.x"),
        ({"gpus": "<=8"}, "write <=8.0 or <=8.x"),
        ({"gpus": "9.0a"}, "no suffix"),
        ({"gpus": ">=8.0 <"}, "gpus has '<'"),
        ({"gpus": "8.0 " * 5000}, "the limit is"),
        ({"prefer": "fa"}, "the suffixes a and f"),
        ({"prefer": "Hopper"}, "prefer has 'hopper'"),
        ({"prefer": "compute_90"}, "prefer has"),
        ({"min_cuda": "129"}, "such as 12.9"),
        ({"min_cuda": "12.8 13.0"}, "such as 12.9"),
        ({"define": ["A=two words"]}, "'A=two words' is not"),
        ({"define_absent": "A=$(rm)"}, "letters, digits and"),
    ],
)
def test_bad_declarations(declaration, message):
    with pytest.raises(ArchError) as error:
        Source("a.cu", **declaration)
    assert str(error.value).startswith("a.cu: ") and message in str(error.value)


def test_every_way_in_takes_every_declaration():
    arguments = list(inspect.signature(Source).parameters)
    assert set(Needs._fields) <= set(arguments)
    assert set(Needs._fields) <= set(inspect.signature(archflags.gencode_flags).parameters)
    absent = Source.from_json({"sources": "a.cu", **dict.fromkeys(arguments[1:], "")})
    assert absent == Source("a.cu")
    given = {"archs": "8.0;9.0", "nearest": True, "min_cuda": 12.9, "define": ["A=2"]}
    assert Source.from_json({"sources": ["a.cu"], **given}) == Source("a.cu", **given)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("a.cu", "is an object"),
        ({"sources": []}, 'needs "sources"'),
        ({"sources": "a.cu", "min-cuda": "12.9"}, "did you mean min_cuda?"),
        ({"sources": [1]}, "give text, or an array"),
        ({"sources": "a.cu", "required": "false"}, "give true or false"),
        ({"sources": "a.cu", "archs": {"9.0": 1}}, "give text, or an array"),
        ({"sources": "a.cu", "op": 1, "variant": "x"}, "op is 1; give text"),
    ],
)
def test_bad_json(declaration, message):
    with pytest.raises(ArchError) as error:
        Source.from_json(declaration)
    assert message in str(error.value)


def notices(text, **needs):
    plan = archflags.plan([Source("a.cu", **needs)], text, "13.0")
    return [notice.removeprefix("a.cu: ") for notice in plan.notices]


@pytest.mark.parametrize(
    ("text", "prefer", "loss"),
    [
        ("10.0", "a", "; that leaves no code for 10.3, 10.7"),
        ("12.0+PTX", "a", "; that leaves only PTX for 12.1"),
        ("12.0+PTX", "f+PTX", "; that leaves no code for later GPUs"),
        ("12.0 12.1a", "a", ""),
        ("12.0", "f", ""),
    ],
)
def test_prefer_names_the_gpus_that_lose_their_code(text, prefer, loss):
    [notice] = notices(text, prefer=prefer)
    assert notice.endswith(f"the source prefers {prefer}{loss}")


@pytest.mark.parametrize(
    ("archs", "beaten"),
    [
        ("7.5 8.0 8.6 8.7 8.9+PTX", "for 8.6 8.9, because 8.0"),
        ("8.0 10.0f 10.3a", "for 10.3a, because 10.0f"),
        ("8.9 8.0 10.0f 10.0a 10.7f", None),  # 10.0a is for older toolkits, and 10.7f for newer
        ("8.0+PTX 9.0+PTX 10.0a 10.3a", None),
    ],
)
def test_a_target_that_is_always_beaten_suggests_nearest(archs, beaten):
    found = [notice for notice in notices("8.0", archs=archs) if "nearest" in notice]
    assert [beaten in notice for notice in found] == ([True] if beaten else [])
    assert not any("nearest" in notice for notice in notices("8.0", archs=archs, nearest=True))


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        ({"min_cuda": "13.1", "gpus": "9.x"}, "it needs CUDA 13.1 or later, not 13.0"),
        ({"gpus": "9.x 12.1"}, "GPUs 9.x 12.1, and 8.0 has no such entry; add 9.0 or 12.1"),
        ({"gpus": "<10.0", "requires": "tma"}, "(gpus is <10.0); add 9.0"),
        ({"gpus": "12.x", "archs": "8.0+PTX"}, "add 12.0"),
        ({"archs": "7.0+PTX"}, "an older toolkit than CUDA 13.0"),
        ({"gpus": ">9.0 <9.0"}, "no known target would serve it"),
    ],
)
def test_a_left_out_source_says_why(needs, reason):
    with pytest.raises(NotServedError) as error:
        built("8.0", **needs)
    assert str(error.value).endswith(reason)


def test_prefer_is_blamed_only_if_it_is_the_cause():
    with pytest.raises(NotServedError, match=r"once prefer=a has narrowed it; add 12\.1a"):
        built("12.0", prefer="a", archs="12.1a")
    with pytest.raises(NotServedError, match=r"their GPUs; add 12\.1a"):
        built("9.0", prefer="a", archs="12.1a")


@pytest.mark.parametrize(
    ("needs", "gpus"),
    [
        ({"archs": "12.0a"}, [120]),
        ({"archs": "8.9+PTX", "gpus": "!=10.x"}, [89, 90, 110, 120, 121, 130]),
        ({"requires": "tma", "gpus": "12.1 13.x"}, [121, 130]),
        ({"min_cuda": "13.1"}, []),
    ],
)
def test_the_gpus_that_a_rebuild_could_serve(needs, gpus):
    serves = could_serve([recorded_toolkit("13.0")], Needs.read(**needs))
    assert [gpu for gpu in [*known_gpus(), 130] if serves(gpu)] == gpus


def test_the_default_comes_after_every_list_and_before_the_gpus(gpus, monkeypatch):
    gpus.append(86)
    fitted = archflags.resolve(toolkit="12.8", unsupported="error", default="9.0a;12.0f")
    assert (str(fitted), fitted.origin) == ("9.0a", "the project's default")
    assert [notice.partition(",")[0] for notice in fitted.notices] == ["dropped 12.0f"]
    settings = {"ARCHFLAGS_DEFAULT": "7.0;8.0", "ARCHFLAGS_PTX": "newest"}
    assert str(choose(toolkit="13.0", defines=settings).arch_list) == "8.0+PTX"
    with pytest.raises(ArchError, match="nothing is left"):
        built(default="7.0")
    monkeypatch.setenv("CUDAARCHS", "89-real")
    assert built(default="9.0a") == "sm_89"
    with pytest.raises(ArchError, match="from the project's default"):
        built(default="9.0.a")


def test_the_newest_ptx_names_the_gpus_that_it_passes_over():
    fitted = archflags.resolve("8.0;9.0a;12.0f", "13.0", ptx="newest")
    assert fitted.notices[-1].endswith("nothing for 7.5, 8.7, 10.0, 10.3, 10.7, 11.0")
    assert archflags.resolve(fitted, "13.0", ptx="newest") == fitted
    assert archflags.resolve("all", "13.4", ptx="newest").notices == (
        "compute_121 is added, as PTX for the newest entry",
    )
    with pytest.raises(ArchError, match="use newest"):
        built("8.0", ptx="latest")

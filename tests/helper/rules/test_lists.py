"""Reading a list, choosing it, and fitting it to a toolkit and a source."""

import cProfile
import json
import time

import pytest

import archflags
from archflags import ArchError, NotServedError, Source
from archflags._rules.parse import MAX_LIST_LENGTH
from tests.helper.rules.fuzz_lists import SEEDS, build_or_refuse


def built(text=None, toolkit="13.0", **needs):
    flags = archflags.gencode_flags(text, toolkit=toolkit, **needs)
    return " ".join(flag.rpartition("=")[2] for flag in flags)


@pytest.mark.parametrize(
    "text",
    [
        "8.6;9.0a+PTX",
        "\ufeff8.6\r\n9.0A+ptx\r\n",
        " 8.6 ,, ;\t9.0a+PTX; ",
        "'8.6' \"9.0a+PTX\"",
        "“8.6，9.0a+PTX”",
        "８．６\u3000９．０ａ＋ＰＴＸ",
        "8.6\xa09.0a+PTX",
        "90a-real;SM_86;9.0a+PTX;86;8.6",
        "86-real sm_90a+PTX",
    ],
)
def test_spellings_of_one_list(text):
    assert str(archflags.parse(text)) == "8.6;9.0a+PTX"
    assert archflags.parse(text) == archflags.parse("8.6;9.0a+PTX")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("8", "did you mean 8.0?"),
        ("12", "did you mean 12.0?"),
        ("12a", "did you mean 12.0a?"),
        ("9.0.a", "did you mean 9.0a?"),
        ("8.60", "did you mean 8.6?"),
        ("sm90a", "did you mean 9.0a?"),
        ("sm_8.6", "did you mean 8.6?"),
        ("8.6PTX", "did you mean 8.6+PTX?"),
        ("8.6 +PTX", "did you mean 8.6+PTX, with no space?"),
        ("compute_86+PTX", "did you mean 8.6+PTX?"),
        ("Hoper", "did you mean Hopper?"),
        ("['8.0', '8.6']", "did you mean 8.0?"),
        ("TORCH_CUDA_ARCH_LIST=8.0", "only the value"),
        ("gfx90a", "AMD"),
        ("H100", "archflags suggest"),
        ("٨.٦", "write compute capabilities"),
        ("12.8", "looks like a CUDA version"),
        ("9.0f", "write 9.0 or 9.0a"),
        ("8.6a", "write 8.6"),
        ("7.0", "CUDA 12.6 to 12.9 have it"),
        ("3.5", "older than CUDA 12.6"),
        ("Rubin", "CUDA 13.4 or later"),
    ],
)
def test_a_refusal_offers_the_fix(text, fix):
    with pytest.raises(ArchError) as error:
        archflags.resolve(text, "13.0")
    assert fix in str(error.value)


@pytest.mark.parametrize(
    ("one", "other", "difference"),
    [
        ("12.0+PTX", "12.0;compute_120", {"requires": "fp4_cvt"}),
        ("9.0a+PTX", "90a-virtual;sm_90a", {"archs": "9.0"}),
        ("12.0f", "12.0;12.0f", {"prefer": "a"}),
        ("Blackwell", "10.0 10.3 12.0 12.1+PTX", {"toolkit": "12.8", "unsupported": "drop"}),
    ],
)
def test_lists_with_the_same_images_differ_if_they_can_build_differently(one, other, difference):
    assert str(archflags.parse(one)) == str(archflags.parse(other))
    assert built(one, **difference) != built(other, **difference)
    assert len({archflags.parse(one), archflags.parse(other)}) == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [("Hopper", "9.0+PTX"), ("Ampere", "86-virtual 86-real 80"), ("native all", "ALL auto")],
)
def test_lists_that_cannot_build_differently_are_equal(one, other):
    assert len({archflags.parse(one), archflags.parse(other)}) == 1


def test_a_refusal_marks_the_entry_and_names_its_origin(cli, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", '8.0;"9.0.a";12.0')
    assert cli("flags", "--cuda", "13.0") == (
        2,
        "",
        "archflags: error: '9.0.a' is not an architecture; did you mean 9.0a?\n"
        "  in the arch list from TORCH_CUDA_ARCH_LIST:\n"
        '    8.0;"9.0.a";12.0\n'
        "         ^^^^^\n",
    )


def test_the_length_limit():
    longest = "8.0;" * (MAX_LIST_LENGTH // 4)
    assert built(longest, requires="bf16_mma") == "sm_80"
    start = time.process_time()
    with pytest.raises(ArchError, match=f"the limit is {MAX_LIST_LENGTH}"):
        archflags.parse(longest * 1000)
    with pytest.raises(ArchError) as error:
        archflags.parse("[" * MAX_LIST_LENGTH)
    assert len(str(error.value)) < 600
    assert time.process_time() - start < 2


@pytest.mark.parametrize("words", ["8.0 9.0a 12.0+PTX ", "Blackwell;all,", "'\ufeff' "])
def test_work_grows_in_step_with_the_list(words):
    def calls(repeats):
        with cProfile.Profile() as profile:
            built("10.0 " + words * repeats, requires="fp4_cvt")
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(500) < 10.5 * calls(50)


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
def test_the_fuzzers_seeds(seed):
    assert build_or_refuse(seed)
    assert not build_or_refuse(seed[:1] + b"\xff" + seed[1:])


def test_a_long_unknown_feature_gets_a_short_error():
    assert not build_or_refuse(b",12.0|fp4_" + b"\xff" * 200)


def test_the_first_list_that_is_not_empty_wins(gpus, monkeypatch, capsys):
    assert built() == "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120"
    assert "using common" in capsys.readouterr().err
    gpus += [121, 86, 121]
    assert built() == "sm_86 sm_121a"
    monkeypatch.setenv("CUDAARCHS", "89")
    assert built() == "sm_89 compute_89"
    monkeypatch.setenv("CMAKE_CUDA_ARCHITECTURES", "OFF")
    assert built() == "sm_89 compute_89"
    monkeypatch.setenv("CMAKE_CUDA_ARCHITECTURES", "87-real")
    assert built() == "sm_87"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", '" ;"')
    assert built() == "sm_87"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "80")
    assert built() == built("") == "sm_80"
    assert built("9.0") == "sm_90"


def test_native(gpus):
    with pytest.raises(ArchError, match="none is visible"):
        archflags.resolve("8.0 native", "13.0", "drop")
    gpus.append(121)
    with pytest.raises(ArchError, match=r"needs CUDA 12\.9"):
        archflags.resolve("auto", "12.8")
    gpus.append(90)
    assert built("native", "12.8") == "sm_90a"


def test_dropping_through_the_environment(monkeypatch):
    monkeypatch.setenv("ARCHFLAGS_UNSUPPORTED", "Drop ")
    assert "dropped 7.0" in archflags.resolve("7.0 8.0", "13.0").notices[0]
    with pytest.raises(ArchError, match=r"7\.0"):
        archflags.resolve("7.0 8.0", "13.0", "error")
    monkeypatch.setenv("ARCHFLAGS_UNSUPPORTED", "skip")
    with pytest.raises(ArchError, match="ARCHFLAGS_UNSUPPORTED"):
        archflags.resolve("8.0", "13.0")


@pytest.mark.parametrize(
    ("text", "toolkit", "needs", "expected"),
    [
        ("common", "12.6", {}, "sm_75 sm_80 sm_86 sm_89 sm_90 compute_90"),
        ("Ampere+Tegra+PTX", "13.0", {}, "sm_87 compute_87"),
        ("Blackwell+Tegra", "12.9", {}, "sm_101"),
        ("10.1 11.0f", "13.0", {}, "sm_110f"),
        ("compute_120", "13.0", {"requires": "fp4_cvt"}, "compute_120f"),
        ("Blackwell", "13.0", {"requires": "nvfp4_mma_sync"}, "sm_120f sm_121f"),
        ("12.0f+PTX", "13.0", {"requires": "fp4_cvt"}, "sm_120f compute_120f"),
        ("10.0", "13.4", {"requires": "fp4_cvt_stochastic"}, "sm_100a sm_103a sm_107a"),
        ("10.0 10.1", "12.8", {"requires": ["tcgen05", "TMA"]}, "sm_100a sm_101a"),
        ("10.1", "12.9", {"archs": "10.0f 11.0f"}, "sm_101f"),
        ("10.0f", "13.0", {"archs": ["10.3a", "10.0a"]}, "sm_100a sm_103a"),
        ("8.0+PTX 8.7 8.9", "13.0", {"archs": "8.0"}, "sm_80 compute_80"),
        ("8.6+PTX", "13.0", {"archs": "8.0"}, "sm_80 compute_86"),
        ("9.0+PTX", "13.0", {"archs": "9.0a"}, "sm_90a"),
        ("compute_90", "13.0", {"archs": "9.0a"}, "compute_90a"),
    ],
)
def test_fitting(text, toolkit, needs, expected):
    assert built(text, toolkit, **needs) == expected


def test_no_flags_is_an_error_that_says_what_to_add():
    with pytest.raises(NotServedError, match=r"add 10\.0f or 11\.0f"):
        built("12.1a", requires="tcgen05")
    with pytest.raises(NotServedError, match=r"newer toolkit than CUDA 12\.6"):
        built("9.0", "12.6", requires="fp4_cvt")


def test_requires_checks_what_archs_chooses():
    with pytest.raises(ArchError, match=r"archs chooses 10\.0, which lacks the required tcgen05"):
        built("10.0a", requires="tcgen05", archs="10.0")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"requires": "fp4cvt"}, "did you mean fp4_cvt"),
        ({"archs": "Hopper"}, "not a single target"),
        ({"archs": "compute_90"}, "not a single target"),
        ({"define": "1A"}, "not the name of a macro"),
        ({"op": "gemm"}, "both op and variant"),
        ({"op": "gemm", "variant": 'x"; evil("'}, "cannot name an op or variant"),
    ],
)
def test_bad_declarations(declaration, message):
    with pytest.raises(ArchError, match=message):
        Source("a.cu", **declaration)


def test_archs_keep_their_order_in_any_form():
    for archs in (["10.3a", "10.0f"], archflags.parse("10.3a 10.0f")):
        assert built("10.3", archs=archs) == "sm_103a"
    assert built("8.6", archs=8.0) == "sm_80"


def test_formats(cli):
    def spelled(form):
        return cli("flags", "12.0f", "8.0+PTX", "compute_90", "--cuda=13", "--format", form)[1]

    assert spelled("torch") == "8.0+PTX;compute_90;12.0f\n"
    assert spelled("cmake") == "80-real;80-virtual;90-virtual;120f-real\n"
    assert json.loads(spelled("json"))["images"] == ["sm_80", "compute_80", "compute_90", "sm_120f"]


def test_an_unrecorded_release_is_refused(cli):
    status, out, err = cli("flags", "8.0", "--cuda", "12.7")
    assert (status, out) == (2, "")
    assert "12.8" in err

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archflags import resolve
from archflags._diagnose.explanation import loads_by_gpu, remarks
from archflags._rules.toolkit import recorded_toolkit


def explain(cli, text, *options):
    return cli("explain", text, "--cuda", "13.0", "--json", *options).json


def test_entries_show_how_they_were_read_and_changed(cli):
    text = "8.6+ptx 10.1a 12.0 12.0F 6.0 all-major"
    entries = explain(cli, text, "--unsupported", "drop")["entries"]
    assert [(e["text"], " ".join(e["read"]), " ".join(e["built"])) for e in entries] == [
        ("8.6+ptx", "sm_86 compute_86", "sm_86 compute_86"),
        ("10.1a", "sm_101a", "sm_110a"),
        ("12.0", "sm_120", "sm_120f"),
        ("12.0F", "sm_120f", "sm_120f"),
        ("6.0", "sm_60", ""),
        ("all-major", "", "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120f compute_120"),
    ]


def test_each_gpu_by_name(cli):
    result = explain(cli, "8.0;9.0a;compute_90;12.0f")
    gpus = {gpu["gpu"]: gpu for gpu in result["gpus"]}
    assert {name: gpu["image"] for name, gpu in gpus.items()} == {
        **dict.fromkeys(["7.5", "8.7"]),
        **dict.fromkeys(["8.0", "8.6", "8.8", "8.9"], "sm_80"),
        "9.0": "sm_90a",
        **dict.fromkeys(["10.0", "10.3", "10.7", "11.0"], "compute_90"),
        **dict.fromkeys(["12.0", "12.1"], "sm_120f"),
    }
    assert "nvfp4_mma_sync" in gpus["12.1"]["features"]
    assert (gpus["8.9"]["lacks"], gpus["8.9"]["fix"]) == (["fp8_mma"], "add 8.9")
    assert gpus["10.7"]["fix"] == "add 10.7a, with CUDA 13.4"
    assert all(gpu["reason"] and gpu["fix"] for gpu in gpus.values() if gpu["gets"] == "nothing")
    assert (result["future"], result["remarks"]) == ("compute_90", [])


@pytest.mark.parametrize(("cuda", "image"), [("13.1", None), ("13.2", "sm_80")])
def test_an_orin_takes_desktop_code_from_cuda_13_2(cli, cuda, image):
    gpus = cli("explain", "8.0", "--cuda", cuda, "--json").json["gpus"]
    assert [gpu["image"] for gpu in gpus if gpu["gpu"] == "8.7"] == [image]


def test_a_declarations_effect(cli):
    options = ["--archs", "8.0+PTX 9.0a", "--gpus", "!=8.6"]
    result = explain(cli, "7.5 8.6 9.0 12.0+PTX", *options)
    assert [entry["built"] for entry in result["entries"]] == [[], [], ["sm_90a"], ["compute_80"]]
    assert (result["images"], result["future"]) == (["compute_80", "sm_90a"], "compute_80")
    gpus = {gpu["gpu"]: (gpu["gets"], gpu["fix"]) for gpu in result["gpus"]}
    assert [gpus[gpu] for gpu in ("7.5", "9.0", "12.1")] == [
        ("nothing", None),
        ("native", None),
        ("jit", None),
    ]
    assert len(result["notices"]) == 2 and result["left_out"] is None


def test_a_source_that_is_left_out(cli):
    result = cli(
        "explain", "--requires=tcgen05", "--min-cuda=13.1", "--default=70 100", "--cuda=13"
    )
    lines = {line.split()[0]: line for line in result.out.splitlines() if line}
    assert result.status == 0
    assert lines["70"].endswith("dropped") and lines["100"].endswith("skipped by the source")
    assert lines["10.3"].endswith("(the source is left out; add 10.3a, with CUDA 13.1)")
    assert lines["12.0"].endswith("(the source is not for this GPU)")
    assert lines["left"] == "left out: it needs CUDA 13.1 or later, not 13.0"


def test_the_table(cli, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "12.0")
    result = cli("explain", "--cuda", "13.0")
    (spark,) = (line for line in result.out.splitlines() if "DGX Spark" in line)
    assert "native sm_120" in spark
    assert "(for FP4, add 12.1a)" in spark
    assert "from TORCH_CUDA_ARCH_LIST" in result.out
    assert "no plain PTX; add compute_120" in result.out


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("9.0 sm_90", "sm_90 is redundant: it repeats 9.0"),
        ("Hopper 9.0", "9.0 is redundant"),
        ("12.0f 12.1f", "12.1f is redundant: 12.0f serves"),
        ("12.0 12.0f", "12.0 is redundant: 12.0f serves"),
        ("9.0 9.0a", "9.0 is redundant: 9.0a serves"),
        ("8.0 8.6", "less well tuned"),
        ("9.0a+PTX", "compute_90a reaches no newer GPU; for that, add compute_90"),
        ("12.0f+PTX", "reaches no newer GPU outside its family"),
        ("11.0+PTX 12.0+PTX", "compute_110 reaches no newer GPU"),
    ],
)
def test_remarks(cli, text, remark):
    (only,) = explain(cli, text)["remarks"]
    assert remark in only


@pytest.mark.parametrize("text", ["8.0 8.9", "12.0 12.0a", "10.0f 10.3a", "9.0+PTX 12.0+PTX"])
def test_no_remarks(cli, text):
    assert explain(cli, text)["remarks"] == []


TOOLKIT = recorded_toolkit("13.5")
WORDS = [f"{target}{ptx}" for target in sorted(TOOLKIT.targets) for ptx in ("", "+PTX")]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=10, unique=True))
def test_dropping_every_redundant_entry_costs_no_gpu_anything(words):
    whole = resolve(" ".join(words), TOOLKIT)
    before = loads_by_gpu(whole, TOOLKIT)
    redundant = {note.split()[0] for note in remarks(whole, before) if "redundant" in note}
    after = loads_by_gpu(resolve(" ".join(set(words) - redundant), TOOLKIT), TOOLKIT)
    for old, new in zip(before, after, strict=True):
        assert old.how == new.how
        assert set(old.features) <= set(new.features)


def test_a_bad_list(cli):
    result = cli("explain", "9.0.a", "--cuda", "13.0")
    assert (result.status, result.out) == (2, "")

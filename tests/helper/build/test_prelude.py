"""The headers that precede every CUDA source."""

import pytest

import archflags
from archflags._build.generate import generate
from archflags._rules.plan import make_plan
from archflags._rules.target import Target
from archflags._rules.toolkit import recorded_toolkit
from tests.tools import need_tool, run


def preprocess(folder, batch, *macros):
    command = [need_tool("g++"), "-E", "-dM", "-xc++", folder / f"{batch.key}.h"]
    return run(*command, *(f"-D{macro}" for macro in macros), check=False).stdout


@pytest.mark.parametrize("sources", [[], [archflags.Source("a.cu", requires="wgmma")]])
def test_a_gpu_that_only_nvcc_knows_has_its_probed_features(tmp_path, sources):
    known, new = recorded_toolkit(), {Target(130), Target(130, "a")}
    features = {Target(130): frozenset({"tma"}), Target(130, "a"): frozenset({"tma", "fp4_cvt"})}
    toolkit = known._replace(targets=known.targets | new, probe=features.__getitem__)
    plan = make_plan(archflags.resolve("13.0;13.0a", toolkit), toolkit, sources)
    general = generate(plan, "demo", tmp_path).general
    plain = preprocess(tmp_path, general, "__CUDA_ARCH__=1300")
    specific = preprocess(tmp_path, general, "__CUDA_ARCH__=1300", "__CUDA_ARCH_SPECIFIC__=1300")
    assert "ARCHFLAGS_HAS_TMA 1" in plain and "ARCHFLAGS_HAS_FP4_CVT 0" in plain
    assert "ARCHFLAGS_HAS_FP4_CVT 1" in specific and "ARCHFLAGS_HAS_WGMMA 0" in specific


@pytest.mark.parametrize("declared", [{"archs": "12.0f"}, {"prefer": "f"}])
def test_a_chosen_suffix_that_is_lost_stops_the_compile(tmp_path, declared):
    toolkit = recorded_toolkit()
    sources = [archflags.Source("a.cu", **declared)]
    plan = make_plan(archflags.resolve("12.0", toolkit), toolkit, sources)
    [batch] = generate(plan, "demo", tmp_path).batches
    assert "the suffix was lost" in preprocess(tmp_path, batch, "__CUDA_ARCH__=1200")
    kept = preprocess(tmp_path, batch, "__CUDA_ARCH__=1200", "__CUDA_ARCH_FAMILY_SPECIFIC__=1200")
    assert "error" not in kept

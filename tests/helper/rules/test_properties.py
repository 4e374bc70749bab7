"""Laws that hold for every list. C++ selection against Python is in test_dispatch.py."""

import contextlib

from hypothesis import assume, given, settings
from hypothesis import strategies as st

import archflags
from archflags import _machine
from archflags._rules.facts import GPUS
from archflags._rules.fit import fit_to_source
from archflags._rules.gpus import known_gpus
from archflags._rules.parse import spell_entries
from archflags._rules.target import dotted, torch_list
from tests.helper.rules import strategies
from tests.tools import cuobjdump_images, run


def fit(text, toolkit, needs):
    return fit_to_source(archflags.resolve(text, toolkit), toolkit, needs)


@settings(max_examples=1000)
@given(st.data(), strategies.toolkits)
def test_adding_an_entry_never_takes_a_kernel_from_a_gpu(data, toolkit):
    text, extra = data.draw(strategies.lists(toolkit)), data.draw(strategies.entries(toolkit))
    needs = data.draw(strategies.needs(toolkit))
    before = fit(text, toolkit, needs).images
    after = fit(f"{text} {extra}", toolkit, needs).images
    assert after == fit(f"{extra} {text}", toolkit, needs).images
    for image in before:
        for gpu in filter(image.runs_on, [*GPUS, 122, 130]):
            # No worse: as many features, and not by JIT where there was machine code.
            assert any(
                new.runs_on(gpu)
                and new.ptx <= image.ptx
                and toolkit.features(new.target) >= toolkit.features(image.target)
                for new in after
            )


@settings(max_examples=400)
@given(st.data(), strategies.toolkits)
def test_every_image_has_the_features_and_every_change_a_notice(data, toolkit):
    text, needs = data.draw(strategies.lists(toolkit)), data.draw(strategies.needs(toolkit))
    resolved = archflags.resolve(text, toolkit)
    asked = {image for entry in resolved.entries for image in entry.images}
    assert asked == set(resolved) or resolved.notices
    result = fit_to_source(resolved, toolkit, needs)
    assert all(toolkit.features(image.target) >= set(needs.requires) for image in result.images)
    assert asked.issuperset(result.images) or result.notices
    assert bool(result.images) != bool(result.reason)
    # The backend hands the list to CMake in this spelling.
    assert fit(spell_entries(resolved), toolkit, needs).images == result.images
    assert archflags.parse(str(resolved)).images == resolved.images


@settings(max_examples=300)
@given(st.data(), strategies.toolkits)
def test_equal_lists_build_equally(data, toolkit):
    """Each spelling has the same images as the list, in other entries."""
    typed = archflags.parse(data.draw(strategies.lists(toolkit)))
    needs, other_toolkit = data.draw(strategies.needs(toolkit)), data.draw(strategies.toolkits)
    asked = [image for entry in typed.entries for image in entry.images]
    keywords = [entry.text for entry in typed.entries if not entry.images]
    spellings = [
        [entry.text for entry in reversed(typed.entries)],
        [typed.text, *(image.name for image in asked if not image.ptx)],
        [typed.text, *map(str, asked)],
        [*keywords, *map(str, asked)],
        [*keywords, torch_list(asked)],
        [*keywords, spell_entries(typed)],
        [str(typed)],
    ]

    def outcome(arch_list, toolkit):
        with contextlib.suppress(archflags.ArchError):
            return fit(archflags.resolve(arch_list, toolkit, "drop"), toolkit, needs).images

    others = [archflags.parse(" ".join(words)) for words in spellings]
    assert others[0] == typed
    for other in others:
        if other == typed:
            assert hash(other) == hash(typed)
            assert all(outcome(other, t) == outcome(typed, t) for t in (toolkit, other_toolkit))


@settings(max_examples=200)
@given(st.data(), strategies.toolkits)
def test_with_nearest_the_order_of_archs_does_not_count(data, toolkit):
    text, needs = data.draw(strategies.lists(toolkit)), data.draw(strategies.needs(toolkit))
    archs = tuple(data.draw(st.permutations(needs.archs)))
    one, other = needs._replace(nearest=True), needs._replace(nearest=True, archs=archs)
    assert fit(text, toolkit, one).images == fit(text, toolkit, other).images


@settings(max_examples=200)
@given(st.data(), strategies.toolkits)
def test_with_the_newest_ptx_a_gpu_that_loses_its_code_is_named(data, toolkit):
    text, extra = data.draw(strategies.lists(toolkit)), data.draw(strategies.entries(toolkit))
    before, after = (archflags.resolve(t, toolkit, ptx="newest") for t in (text, f"{text} {extra}"))
    for gpu in known_gpus():
        if any(i.runs_on(gpu) for i in before) and not any(i.runs_on(gpu) for i in after):
            assert dotted(gpu) in after.notices[-1].partition("nothing for ")[2].split(", ")
    needs = data.draw(strategies.needs(toolkit))
    without = fit(text, toolkit, needs).images
    changed = set(fit_to_source(before, toolkit, needs).images).symmetric_difference(without)
    assert all(image.ptx and image not in without for image in changed)
    assert needs.prefer or not any(image.target.suffix for image in changed)


def draw_images(data, nvcc):
    toolkit = _machine.read_toolkit(nvcc)
    text, needs = data.draw(strategies.lists(toolkit)), data.draw(strategies.needs(toolkit))
    images = fit(text, toolkit, needs).images
    assume(images)
    return images


@settings(max_examples=150)
@given(data=st.data())
def test_real_nvcc_accepts_every_result(nvcc, data):
    flags = [image.flag for image in draw_images(data, nvcc)]
    run(nvcc, "--dryrun", "-c", "empty.cu", *flags)


def test_that_dry_run_can_fail(nvcc):
    clash = [f"-gencode=arch=compute_{code},code=sm_{code}" for code in ("120", "120f")]
    assert run(nvcc, "--dryrun", "-c", "empty.cu", *clash, check=False).returncode != 0


@settings(max_examples=6)
@given(data=st.data())
def test_real_nvcc_builds_exactly_those_images(nvcc, tmp_path, data):
    images = draw_images(data, nvcc)
    source, output = tmp_path / "kernel.cu", tmp_path / "kernel.o"
    source.write_text("__global__ void kernel() {}")
    run(nvcc, "-c", source, "-o", output, *(image.flag for image in images))
    assert sorted(cuobjdump_images(output)) == sorted(image.name for image in images)


@settings(max_examples=500)
@given(st.text() | st.text("0123456789.af+PTX;,_-smcopute '\"", max_size=20))
def test_any_text_is_built_or_refused(text):
    with contextlib.suppress(archflags.ArchError):
        assert archflags.resolve(archflags.parse(text), "13.0").images

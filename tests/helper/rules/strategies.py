"""Hypothesis strategies for arch lists and declarations."""

import functools

from hypothesis import strategies as st

from archflags._rules.declaration import Needs
from archflags._rules.facts import FEATURES, TOOLKITS
from archflags._rules.target import dotted
from archflags._rules.toolkit import recorded_toolkit

toolkits = st.sampled_from([recorded_toolkit(version) for version in TOOLKITS])


@functools.cache
def entries(toolkit):
    """One entry that the toolkit accepts, in any of its forms."""
    targets = sorted(toolkit.targets)
    forms = ["{0}", "{0}", "{0}+PTX", "compute_{0.code}"]
    return st.one_of(
        st.sampled_from([form.format(target) for target in targets for form in forms]),
        st.sampled_from([form.format(target) for target in targets[-12:] for form in forms]),
        st.sampled_from(["Ampere", "Hopper", "common", "all-major"]),
    )


def lists(toolkit):
    return st.lists(entries(toolkit), min_size=1, max_size=5).map(";".join)


@functools.cache
def needs(toolkit):
    """Any declaration. If it has both targets and a feature, they all have the feature."""
    targets = sorted(toolkit.targets)
    numbers = sorted({dotted(t.number) for t in targets} | {f"{t.number // 10}.x" for t in targets})

    def some(words, most):
        return st.lists(st.sampled_from(words), min_size=1, max_size=most)

    def by_archs(words, nearest, with_feature):
        shared = frozenset.intersection(*(toolkit.features(target) for target, _ in words))
        return {
            "archs": [f"{target}{ptx}" for target, ptx in words],
            "nearest": nearest,
            "requires": sorted(shared)[-1:] if with_feature else [],
        }

    archs = [(t, ptx) for t in targets for ptx in ("", "+PTX") if not (t.suffix and ptx)]
    choosing = st.one_of(
        st.just({}),
        st.fixed_dictionaries({"requires": some(sorted(FEATURES), 2)}),
        st.builds(by_archs, some(archs, 4), st.booleans(), st.booleans()),
        st.builds(by_archs, some(archs, 4), st.booleans(), st.booleans()),
    )
    preferences = [f"{w}{ptx}" for w in [*"afafaf", *targets[-9:]] for ptx in ("", "+PTX")]
    tests = [f"{operator}{number}" for operator in ("", ">=", "<", "!=") for number in numbers]
    narrowing = st.one_of(
        st.just({}),
        st.fixed_dictionaries({"prefer": some(preferences, 3)}),
        st.fixed_dictionaries(
            {"gpus": some(tests, 2)},
            optional={"prefer": some(preferences, 3), "min_cuda": st.sampled_from(TOOLKITS[:4])},
        ),
    )
    return st.builds(lambda one, other: Needs.read(**one, **other), choosing, narrowing)

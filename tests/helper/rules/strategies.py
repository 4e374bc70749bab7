"""Hypothesis strategies for arch lists and declarations."""

from hypothesis import strategies as st

from archflags._rules.facts import FEATURES, TOOLKITS
from archflags._rules.fit import Needs
from archflags._rules.toolkit import recorded_toolkit

toolkits = st.sampled_from([recorded_toolkit(version) for version in TOOLKITS])


def entries(toolkit):
    """One entry that the toolkit accepts, in any of its forms."""
    targets = sorted(toolkit.targets)
    forms = st.sampled_from(["{0}", "{0}", "{0}+PTX", "compute_{0.code}"])
    return st.one_of(
        st.builds(str.format, forms, st.sampled_from(targets)),
        st.builds(str.format, forms, st.sampled_from(targets[-12:])),
        st.sampled_from(["Ampere", "Hopper", "common", "all-major"]),
    )


def lists(toolkit):
    return st.lists(entries(toolkit), min_size=1, max_size=5).map(";".join)


def needs(toolkit):
    """Nothing, features, targets, or targets with a feature that they all have."""

    def with_shared_feature(archs):
        shared = frozenset.intersection(*map(toolkit.features, archs))
        return Needs(tuple(sorted(shared)[-1:]), archs)

    features = st.lists(st.sampled_from(sorted(FEATURES)), max_size=2, unique=True).map(tuple)
    archs = st.lists(st.sampled_from(sorted(toolkit.targets)), min_size=1, max_size=4, unique=True)
    return st.one_of(
        features.map(Needs),
        archs.map(lambda targets: Needs((), tuple(targets))),
        archs.map(tuple).map(with_shared_feature),
    )

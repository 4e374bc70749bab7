"""A Python program that was written for the release still finds all that it names."""

import importlib
import json

import pytest
import torch

from tests.released.python_names import describe, describe_ops
from tests.released.stored import DATA

NAMES = json.loads((DATA / "python.json").read_text())
SCHEMAS = json.loads((DATA / "ops.json").read_text())


def assert_takes_every_old_call(now, then):
    for position, (name, (kind, default)) in enumerate(then.items()):
        if kind.startswith("VAR_"):
            assert kind in [each for each, _ in now.values()], name
            continue
        assert now[name][0] in (kind, "POSITIONAL_OR_KEYWORD"), name
        assert kind == "KEYWORD_ONLY" or list(now).index(name) == position, name
        assert default in (None, now[name][1]), name
    for name in now.keys() - then.keys():
        kind, default = now[name]
        assert default is not None or kind.startswith("VAR_"), f"{name} is new, and has no default"


def assert_keeps(now, then):
    if "parameters" in then:
        assert_takes_every_old_call(now["parameters"], then["parameters"])
    assert set(then.get("bases", ())) <= set(now.get("bases", ()))
    for name, member in then.get("members", {}).items():
        assert_keeps(now["members"][name], member)


@pytest.mark.parametrize("path", NAMES)
def test_names(path):
    module_name, _, name = path.rpartition(".")
    module = importlib.import_module(module_name)
    assert name in module.__all__
    assert_keeps(describe(getattr(module, name)), NAMES[path])


@pytest.mark.parametrize(
    "changed",
    [
        lambda b=1, a=0, *, c=2: 0,
        lambda a, b=5, *, c=2: 0,
        lambda a, b, *, c=2: 0,
        lambda a, *, b=1, c=2: 0,
        lambda a, b=1, *, c=2, d: 0,
        lambda a, b=1: 0,
    ],
)
def test_the_comparison_refuses_a_break_and_allows_an_addition(changed):
    then = describe(lambda a, b=1, *, c=2: 0)
    assert_keeps(describe(lambda a=0, b=1, d=3, c=2, **more: 0), then)
    with pytest.raises((AssertionError, KeyError)):
        assert_keeps(describe(changed), then)


@pytest.mark.parametrize("text", SCHEMAS, ids=lambda text: text.partition("(")[0])
def test_op_schemas(text):
    then = torch._C.parse_schema(text)
    now = [each for each in describe_ops() if each.startswith(f"{then.name}(")]
    assert now and torch._C.parse_schema(now[0]).is_backward_compatible_with(then)

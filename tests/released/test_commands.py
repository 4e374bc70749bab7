"""A script that was written for the release's commands gets the same answers."""

import json
from pathlib import Path

import pytest

from tests.released.commands import ask, keeps, options

DATA = Path(__file__).parent / "data"
OPTIONS = json.loads((DATA / "options.json").read_text())
ANSWERS = json.loads((DATA / "answers.json").read_text())


@pytest.mark.parametrize("command", OPTIONS)
def test_options(command):
    assert set(OPTIONS[command]) <= set(options(command))


@pytest.mark.parametrize("question", ANSWERS)
def test_answers(question, request):
    if question.startswith("archflags_nvfp4"):
        request.getfixturevalue("library")
    status, output = ask(question)
    then = ANSWERS[question]["output"]
    assert status == ANSWERS[question]["status"]
    if isinstance(then, dict):
        assert {key: output.get(key) for key in then if not keeps(output[key], then[key])} == {}
    else:
        assert output == then


def test_the_comparison_refuses_a_break_and_allows_an_addition():
    then = {"a": [{"b": 1}, {"b": 2}], "c": "<str>", "d": ["x"]}
    now = {"a": [{"b": 1, "new": 0}, {"b": 7}, {"b": 2}], "c": "text", "d": ["x"], "new": 0}
    assert keeps(now, then)
    for change in {"a": [{"b": 2}]}, {"a": [{}]}, {"c": None}, {"d": ["x", "y"]}:
        assert not keeps(now | change, then)

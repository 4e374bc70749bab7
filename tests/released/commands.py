"""The two commands: their options, and their answers to some questions."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.tools import ROOT

CHECKOUT = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "nvfp4")])}
COMMANDS = {
    "archflags": ["", "flags", "explain", "suggest", "inspect", "doctor", "cmake-dir"],
    "archflags_nvfp4": ["", "table", "selftest", "cmake-dir"],
}
QUESTIONS = [
    "archflags flags '8.0;9.0a;12.0f+PTX' --cuda 13.0",
    "archflags flags --cuda 13.0 --format torch",
    "archflags flags '80;90-real' --dialect cmake --format cmake --cuda 13.0",
    "archflags flags '9.0;10.0;12.0' --archs '10.0f;9.0a' --format gencode --cuda 13.0",
    "archflags flags '7.0;8.0;12.0' --unsupported drop --requires fp4_cvt --cuda 13.0 --json",
    "archflags flags 8.0 --requires fp4_cvt --cuda 13.0",
    "archflags flags 7.0 --unsupported error --cuda 13.0",
    "archflags explain '9.0+PTX;12.0f' --cuda 13.0 --json",
    "archflags suggest 'RTX 5090' 'DGX Spark' H100 --cuda 13.0 --json",
    "archflags inspect sample.fatbin --json",
    "archflags inspect sample.fatbin --gpu 7.5 --gpu 12.1 --expect '9.0a;10.3a' --strict --json",
    "archflags doctor --cuda 12.6 --json",
    "archflags_nvfp4 table --gpu 12.1 --json",
]
# Of these fields only the type is promised: they are sentences, lists that grow with the table of
# facts, or facts of the machine or the build.
TYPE_ONLY = {
    "archflags": "reason fix notices remarks warnings trade_off origin products features lacks",
    "archflags doctor": "findings torch",
    "archflags_nvfp4": "arch_list cuda images reason selected",
}
ANY = "<any>"


def ask(question):
    """The exit status and the standard output, on a machine with no GPU."""
    result = subprocess.run(
        [sys.executable, "-m", *shlex.split(question)],
        env=os.environ | CHECKOUT | {"TORCH_CUDA_ARCH_LIST": "12.1a", "CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parent / "data",
        capture_output=True,
        text=True,
    )
    is_json = "--json" in question
    return result.returncode, json.loads(result.stdout) if is_json else result.stdout


def options(command):
    return sorted(set(re.findall(r"(?:^  |, )(--[a-z-]+)", ask(f"{command} --help")[1], re.M)))


def describe_options():
    commands = [f"{tool} {name}".strip() for tool, names in COMMANDS.items() for name in names]
    return {command: options(command) for command in commands}


def _promised(value, loose, type_only=False):
    """The value, with "<str>" and the like for what may change, and no item of a list twice."""
    if isinstance(value, dict):
        return {
            key: ANY if key == "driver" else _promised(item, loose, type_only or key in loose)
            for key, item in value.items()
        }
    if isinstance(value, list):
        items = [_promised(item, loose, type_only) for item in value]
        if not type_only:
            return items
        return [items[0]] if items and isinstance(items[0], dict) else "<list>"
    if not type_only:
        return value
    return ANY if value is None else f"<{type(value).__name__}>"


def describe_answers():
    answers = {}
    for question in QUESTIONS:
        loose = [names for start, names in TYPE_ONLY.items() if question.startswith(start + " ")]
        status, output = ask(question)
        answers[question] = {"status": status, "output": _promised(output, " ".join(loose).split())}
    return answers


def keeps(now, then):
    """Whether an answer says all that the record does. Objects, and lists of them, may grow."""
    if then in (ANY, f"<{type(now).__name__}>"):
        return True
    if type(now) is not type(then):
        return False
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], item) for key, item in then.items())
    if isinstance(then, list) and then and isinstance(then[0], dict):
        return all(any(keeps(candidate, item) for candidate in now) for item in then)
    return now == then

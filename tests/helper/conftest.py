import json
import sys
import zipfile
from typing import NamedTuple

import pytest

from archflags import _machine
from archflags._cli import main
from tests.helper.binary.binaries import library
from tests.tools import ROOT, run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `archflags` in this process, and return its status, stdout and stderr."""

    def call(*arguments):
        return Result(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def lib(tmp_path):
    """Makes a library with the given translation units, such as "sm_90 compute_90"."""

    def make(*units):
        (tmp_path / "lib.so").write_bytes(library(*units))
        return tmp_path / "lib.so"

    return make


@pytest.fixture
def gpus(monkeypatch):
    """The visible GPUs: none, until the test appends some."""
    numbers = []
    monkeypatch.setattr(_machine, "visible_gpus", lambda: tuple(numbers))
    return numbers


@pytest.fixture(scope="session")
def helper_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(helper_wheel, tmp_path_factory):
    """Variables under which Python finds archflags as its wheel installs it."""
    site = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(helper_wheel) as wheel:
        wheel.extractall(site)
    return {"PYTHONPATH": site, "CUDA_VISIBLE_DEVICES": ""}

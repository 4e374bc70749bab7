import fcntl
import os

import pytest

from tests.csrc.sm100.host import Host, build


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """Built once for all of xdist's workers, whose folders share a parent."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "sm100"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return Host(next(folder.glob("*.so"), None) or build(folder))


@pytest.fixture(autouse=True)
def _no_overflow(capfd):
    """The sanitizer reports a 32-bit overflow, in our code or in CUTLASS's, on stderr."""
    yield
    assert "runtime error" not in capfd.readouterr().err

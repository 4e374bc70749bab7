import pytest

from tests.simulator import runtime


def pytest_ignore_collect(collection_path, config):
    """Those tests need the simulator to be the GPU. test_rows.py starts processes where it is."""
    simulated = config.pluginmanager.has_plugin("tests.simulator.plugin")
    return True if collection_path.name == "blackwell" and not simulated else None


@pytest.fixture
def simulator():
    """A 10.0 GPU with no memory declared, and with no waivers."""
    runtime.simulator().reset()
    return runtime.simulator()

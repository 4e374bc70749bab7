import os

import pytest
from hypothesis import HealthCheck, settings

from archflags import _machine
from archflags_nvfp4 import get_library
from tests import tools

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    # The longest file starts first, so that no worker is left running alone.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/simulator/test_rows.py"))
    if not config.getoption("--slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu and not _machine.visible_gpus():
        for item in on_gpu:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU is visible"))


@pytest.fixture(scope="session", autouse=True)
def _no_inherited_settings():
    """Keep the arch variables of whoever runs the tests out of them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (*_machine.LIST_VARIABLES, "ARCHFLAGS_UNSUPPORTED", "ARCHFLAGS_DISABLE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def nvcc():
    return tools.need_tool("nvcc")


@pytest.fixture(scope="session")
def cuobjdump():
    return tools.need_tool("cuobjdump")


@pytest.fixture(scope="session")
def library():
    """The path of the compiled library, for tests that need it but no GPU."""
    if not os.path.exists(get_library()):
        pytest.skip("the library is not built: pip install ./nvfp4, or set ARCHFLAGS_NVFP4_LIBRARY")
    return get_library()

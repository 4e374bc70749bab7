import pytest

from tests.helper.build.runtime import Runtime


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    return Runtime(tmp_path_factory.mktemp("runtime"))

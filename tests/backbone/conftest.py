import pytest

from helpers import SWIN, TINY, narrow


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", [SWIN] if metafunc.config.getoption("--swin") else TINY)


@pytest.fixture
def model(name):
    return narrow(name)

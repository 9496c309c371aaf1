import pytest

from helpers import SWIN, narrow


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        ours = ["refined_tiny", "winter_vit_conv_tiny"]  # the second has every layer of winter_vit_tiny too
        metafunc.parametrize("name", [SWIN] if metafunc.config.getoption("--swin") else ours)


@pytest.fixture
def model(name):
    return narrow(name)

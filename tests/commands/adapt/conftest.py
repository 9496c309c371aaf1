import pytest

from helpers import photo


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    for index in range(30):
        photo(index).save(tmp_path / "images" / f"{index}.jpg")
    return tmp_path / "images"

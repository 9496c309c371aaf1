import pytest

from helpers import full_disk
from timm_refined.tools.files import write_whole


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(tmp_path):
    write_whole(tmp_path / "a.png", b"old")
    with full_disk(), pytest.raises(OSError, match=r"cannot write to .*: File too large"):
        write_whole(tmp_path / "a.png", bytes(20_000))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.png": b"old"}


def test_a_link_and_the_permissions_stay(tmp_path):
    (tmp_path / "a").touch(0o640)
    (tmp_path / "link").symlink_to("a")
    write_whole(tmp_path / "link", b"new")
    assert ((tmp_path / "a").read_bytes(), (tmp_path / "a").stat().st_mode & 0o777) == (b"new", 0o640)

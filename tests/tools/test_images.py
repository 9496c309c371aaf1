import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from helpers import exif_block, photo
from timm_refined.tools.images import ImageError, open_image
from timm_refined.tools.photos.folders import find_images

pytestmark = pytest.mark.filterwarnings("error")


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo().transpose(Image.Transpose[stored]).save(tmp_path / f"a.{suffix}", exif=exif)
    assert distance(open_image(tmp_path / f"a.{suffix}"), photo()) < 5


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "RGBA"])
def test_an_uncompressed_tiff_of_any_mode_is_turned_upright(tmp_path, mode):
    upright = photo().convert(mode)
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.tif", tiffinfo={0x0112: 6})
    assert distance(open_image(tmp_path / "a.tif"), upright.convert("RGB")) == 0


@pytest.mark.parametrize(
    ("mode", "name", "file_format"),
    [
        ("L", "a.jpg", "JPEG"),
        ("LA", "a.png", "PNG"),
        ("P", "a.gif", "GIF"),
        ("RGBA", "a.png", "PNG"),
        ("CMYK", "a.jpg", "JPEG"),
        ("CMYK", "a.tif", "TIFF"),
        ("RGB", "A.JPG", "JPEG"),
        ("RGB", "png inside.jpg", "PNG"),
        ("RGB", "사진 [1]*.jfif", "JPEG"),
    ],
)
def test_photos_as_people_save_them(tmp_path, mode, name, file_format):
    photo().convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, file_format)
    (path,) = find_images([tmp_path], pytest.fail)
    assert distance(open_image(path), photo().convert("L").convert("RGB") if "L" in mode else photo()) < 6


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.png"), ("LA", "a.png"), ("RGBA", "a.webp"), ("RGBA", "a.tif")])
@pytest.mark.parametrize("wanted", ["RGB", "L"])
def test_black_art_on_transparency_lies_on_white(tmp_path, mode, name, wanted):
    alpha = np.tile(np.array([0, 128, 255], "uint8"), (3, 1))
    art = Image.new(mode, (3, 3))
    art.putalpha(Image.fromarray(alpha))
    art.save(tmp_path / name, lossless=True)
    assert distance(open_image(tmp_path / name, wanted), Image.fromarray(255 - alpha).convert(wanted)) == 0


@pytest.mark.parametrize(
    ("mode", "name", "transparency"),
    [("P", "a.png", b"\x00\xff"), ("P", "a.gif", 0), ("L", "a.png", 0), ("RGB", "a.png", (0, 0, 0))],
)
def test_a_transparent_colour_becomes_white(tmp_path, mode, name, transparency):
    art = Image.fromarray(np.array([[0, 1]], "uint8")).convert(mode)
    art.save(tmp_path / name, transparency=transparency)
    assert np.asarray(open_image(tmp_path / name, "L")).tolist() == [[255, 1]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("tag", [0x011A, 0x0128, 0x8769], ids=["XResolution", "ResolutionUnit", "ExifOffset"])
def test_a_tag_stored_as_text_does_not_stop_the_rotation(tmp_path, suffix, tag):
    exif = exif_block((0x0112, 3, 1, b"\6"), (tag, 2, 3, b"72"))
    photo().transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"a.{suffix}", exif=exif)
    assert distance(open_image(tmp_path / f"a.{suffix}"), photo()) < 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0not a TIFF header", exif_block((0x0112, 3, 1, b"\x63"))])
def test_exif_that_says_nothing_is_ignored(tmp_path, suffix, exif):
    photo().save(tmp_path / f"a.{suffix}", exif=exif)
    assert distance(open_image(tmp_path / f"a.{suffix}"), photo()) < 5


@pytest.mark.parametrize(
    ("dtype", "name"), [("uint16", "a.png"), ("int32", "a.pgm"), ("int32", "a.tif"), ("float32", "a.tif")]
)
def test_deep_images_are_refused(tmp_path, dtype, name):
    Image.fromarray(np.full((40, 40), 40_000, dtype)).save(tmp_path / name)
    with pytest.raises(ImageError, match="-bit samples"):
        open_image(tmp_path / name)


@pytest.mark.parametrize(
    ("size", "cause"), [((12_000, 11_000), "too large"), ((90_000, 90_000), "too large"), ((60_000, 1), "too thin")]
)
def test_oversized_images_are_refused_from_their_header(tmp_path, size, cause):
    photo().save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ImageError, match=cause):
        open_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "bmp"])
@pytest.mark.parametrize("kept", [0.0, 0.01, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    photo().save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ImageError, match=rf"cut\.{suffix}: \w+"):
        open_image(path)


def test_folders_are_searched_in_order_for_photos_only(tmp_path):
    for name in ("b.jpg", "a.png", "sub/c.jpg", ".hidden/d.jpg", "._b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo().save(tmp_path / name)
    for name in ("notes.txt", "paper.pdf", "data.h5"):
        (tmp_path / name).write_text("not a photo")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert find_images([tmp_path], pytest.fail) == [str(tmp_path / name) for name in ("a.png", "b.jpg", "sub/c.jpg")]


def test_a_png_with_megabytes_of_metadata(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_text("XML:com.adobe.xmp", "history " * 200_000, zip=True)
    photo().save(tmp_path / "a.png", pnginfo=info, icc_profile=bytes(1_400_000))
    assert distance(open_image(tmp_path / "a.png"), photo()) == 0

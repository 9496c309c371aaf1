"""Opening a photo upright."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import ExifTags, Image, ImageMode, ImageOps, PngImagePlugin, UnidentifiedImageError

MAX_PIXELS = 120_000_000  # room for a 108-megapixel phone photo
MAX_ASPECT = 100  # timm scales the short side up before it crops, so a thin strip would take gigabytes


class ImageError(ValueError):
    """A path that gives no usable photo. The message names the path and the cause."""

    def __init__(self, path: str | Path, cause: object) -> None:
        super().__init__(f"{path}: {getattr(cause, 'strerror', None) or cause}")


@contextmanager
def our_limits() -> Iterator[None]:
    """In place of Pillow's, and without its warnings. Editors write more than its 1 MB of metadata into a PNG."""
    pillows_limit = PngImagePlugin.MAX_TEXT_CHUNK
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            yield
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = pillows_limit


def check_header(image: Image.Image) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"too large: {width}x{height} is over {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ValueError(f"too thin: {width}x{height} is beyond {MAX_ASPECT}:1")
    bits = 8 * int(ImageMode.getmode(image.mode).typestr[-1])
    if bits > 8:  # convert would clip, not scale
        raise ValueError(f"{bits}-bit samples (mode {image.mode}) are not supported; save it with 8 bits a channel")


def _upright(pixels: Image.Image, file: Image.Image) -> Image.Image:
    """Pillow writes the EXIF block again when it turns an image, and fails on odd tags. So it gets just this one."""
    pixels.info.clear()
    with suppress(Exception):  # a block that cannot be read says nothing about the pixels
        pixels.getexif()[ExifTags.Base.Orientation] = file.getexif()[ExifTags.Base.Orientation]
    ImageOps.exif_transpose(pixels, in_place=True)
    return pixels


def decode(path: str | Path) -> Image.Image:
    """A photo upright, in RGBA if some of it is transparent and else in RGB. Call it within `our_limits`."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would wait for ever
            raise ValueError("not a regular file")
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that it has to turn.
        with open(path, "rb") as stream, Image.open(stream) as file:
            check_header(file)
            pixels = _upright(file.convert("RGBA" if file.has_transparency_data else "RGB"), file)
        is_opaque = pixels.mode == "RGBA" and pixels.getchannel("A").getextrema()[0] == 255
        return pixels.convert("RGB") if is_opaque else pixels
    except UnidentifiedImageError as error:
        raise ImageError(path, "not an image in a format that Pillow reads, or damaged") from error
    except Image.DecompressionBombError as error:
        raise ImageError(path, f"too large: over {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise many kinds on damaged data
        raise ImageError(path, error) from error


def flatten(image: Image.Image, mode: str = "RGB", transparency: str = "white") -> Image.Image:
    """A decoded photo in a model's mode. Its transparency is laid over "white", or "ignored" as in train.py."""
    if image.mode == "RGBA" and transparency == "white":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == mode else image.convert(mode)


def open_image(path: str | Path, mode: str = "RGB", transparency: str = "white") -> Image.Image:
    """Decode one photo, or raise `ImageError`."""
    with our_limits():
        return flatten(decode(path), mode, transparency)

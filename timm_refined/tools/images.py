"""Opening a photo upright."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from PIL import ExifTags, Image, ImageMode, ImageOps, PngImagePlugin, UnidentifiedImageError

MAX_PIXELS = 120_000_000  # room for a 108-megapixel phone photo
MAX_ASPECT = 100  # timm scales the short side up before it crops, so a thin strip would take gigabytes
ORIGINAL = "timm_refined_original"  # the key of a PNG's text that holds the digests of the photo that it was made from
PhotoSource = str | Path | Image.Image
_ONE_AT_A_TIME = threading.Lock()  # Pillow loads an open image on first use, and a list may hold it twice


class ImageError(ValueError):
    """A path that gives no usable photo. The message names the path and the cause."""

    def __init__(self, path: PhotoSource, cause: object) -> None:
        self.path, self.cause = str(path), str(getattr(cause, "strerror", None) or cause)
        super().__init__(f"{self.path}: {self.cause}")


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


def _pixels(file: Image.Image) -> Image.Image:
    check_header(file)
    pixels = file.convert("RGBA" if file.has_transparency_data else "RGB")
    # Pillow writes the EXIF block again when it turns an image, and fails on odd tags. So it gets just this one.
    pixels.info = {ORIGINAL: file.info.get(ORIGINAL, "")}
    with suppress(Exception):  # a block that cannot be read says nothing about the pixels
        pixels.getexif()[ExifTags.Base.Orientation] = file.getexif()[ExifTags.Base.Orientation]
    ImageOps.exif_transpose(pixels, in_place=True)
    is_opaque = pixels.mode == "RGBA" and pixels.getchannel("A").getextrema()[0] == 255
    return pixels.convert("RGB") if is_opaque else pixels


def decode(path: PhotoSource) -> Image.Image:
    """A photo upright, in RGBA if some of it is transparent and else in RGB. Call it within `our_limits`."""
    # Pillow maps an uncompressed TIFF into memory if it knows its path, and then scrambles one that it has to turn.
    try:
        if isinstance(path, Image.Image):
            with _ONE_AT_A_TIME, patch.object(path, "filename", "", create=True):
                return _pixels(path)
        if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would wait for ever
            raise ValueError("not a regular file")
        with open(path, "rb") as stream, Image.open(stream) as file:
            return _pixels(file)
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

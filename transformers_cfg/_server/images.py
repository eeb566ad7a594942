"""Decodes the images of a request. They come as data URLs, so nothing is fetched or opened."""

import base64
import io
import re
from typing import Any

from .errors import ApiError

_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,(.*)", re.DOTALL)
# Pillow's other readers are many, and one of them starts Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MOST_IMAGES = 8
_MOST_PIXELS = 4096 * 4096  # of all images together, since a small file can hold a large image
_MOST_ASPECT = 100  # a processor scales the shorter side up, and the longer one with it
_LOW_DETAIL = (512, 512)


class Images:
    """The images of one request, which share its limits."""

    def __init__(self) -> None:
        self._count = self._pixels = 0

    def decode(self, url: str, detail: str) -> Any:
        if not (match := _DATA_URL.fullmatch(url)):
            raise _refusal(
                "this server fetches nothing; send each image as data:image/png;base64,..."
            )
        self._count += 1
        if self._count > _MOST_IMAGES:
            raise _refusal(f"a request may have {_MOST_IMAGES} images at most")
        try:
            from PIL import Image, ImageOps
        except ModuleNotFoundError:
            raise _refusal("this server has no library for images; send only text") from None
        try:
            image = Image.open(io.BytesIO(base64.b64decode(match[1], validate=True)), "r", _FORMATS)
            self._check_size(*image.size)  # so far, only the header has been read
            if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG
                raise _refusal(f"image {self._count} is animated; send single frames")
            upright = _in_rgb(ImageOps.exif_transpose(image))
        except ApiError:
            raise
        except Image.DecompressionBombError:
            raise _too_large() from None
        except Exception:  # each of Pillow's decoders has its own errors
            kinds = ", ".join(_FORMATS)
            raise _refusal(f"image {self._count} is damaged; send {kinds} in base64") from None
        if detail == "low":
            upright.thumbnail(_LOW_DETAIL)
        return upright

    def _check_size(self, width: int, height: int) -> None:
        self._pixels += width * height
        if self._pixels > _MOST_PIXELS:
            raise _too_large()
        if max(width, height) > _MOST_ASPECT * min(width, height):
            shape = f"over {_MOST_ASPECT} times as long as it is wide"
            raise _refusal(f"image {self._count} is {shape}; crop or pad it")


def _in_rgb(image: Any) -> Any:
    """The image as a viewer shows it, on white. Pillow's own conversion can leave it blank."""
    from PIL import Image

    if image.mode.startswith("I"):  # grey in 16 bits, which it would clip to 8
        image = image.point(lambda value: value / 256)
    paper = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")


def _too_large() -> ApiError:
    return _refusal(f"a request's images may have {_MOST_PIXELS:,} pixels in all; scale them down")


def _refusal(message: str) -> ApiError:
    return ApiError(400, message, param="messages", code="invalid_image")

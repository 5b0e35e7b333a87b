"""Images in any usual form, as the one part that judges are sent. No file is opened and no URL fetched."""

import base64
import hashlib
import io
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rewardline._pipeline.common.errors import first_line

LARGEST_IMAGE = 10 * 2**20
PIXELS_IN_A_TOKEN = 750
FEWEST_TOKENS, USUAL_TOKENS, MOST_TOKENS = 85, 1000, 3000

Part = dict[str, Any]

_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.S
)
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.I)
_WEB_URL = re.compile(r"https?://", re.I)
# Where OpenAI, Anthropic, transformers and Hugging Face's datasets keep the image, or what holds it.
_HOLDERS = ("image_url", "image", "image_pil", "source", "bytes", "url", "path")


class ImageError(ValueError):
    """It reads on from the name of what holds the image."""


class Picture(NamedTuple):
    url: str
    digest: str
    tokens: int


def image_part(image: Any) -> Part:
    """OpenAI's `image_url` part, for a PIL image, bytes, a data or web URL, or a part that holds one."""
    inner = image.get("image_url") if isinstance(image, Mapping) else None
    outer = inner if isinstance(inner, Mapping) else image
    detail = outer.get("detail") if isinstance(outer, Mapping) else None
    url = {"url": _url(image)} | ({"detail": detail} if detail in ("low", "high") else {})
    return {"type": "image_url", "image_url": url}


def blank_image() -> Part:
    from PIL import Image

    return image_part(Image.new("RGB", (64, 64), "white"))


def is_image_object(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "getbands")


def _url(image: Any) -> str:
    if isinstance(image, Mapping):
        if image.get("type") in ("base64", "image") and isinstance(image.get("data"), str):  # Anthropic, MCP
            return picture_at(f"data:;base64,{image['data']}").url
        if isinstance(image.get("base64"), str):
            return picture_at(f"data:;base64,{image['base64']}").url
        if held := [image[key] for key in _HOLDERS if image.get(key) is not None]:
            return _url(held[0])
        raise ImageError("has an image part with no image in it; put the image itself or its data URL there")
    if isinstance(image, str):
        return picture_at(image).url
    if not is_image_object(image):
        raise ImageError(f"has a {type(image).__name__} for an image; give a PIL image, bytes or a data URL")
    return _data_url(_encoded(image) if hasattr(image, "getbands") else bytes(image))


@lru_cache(16)  # a group's rollouts share their prompt's images
def picture_at(url: str) -> Picture:
    if _WEB_URL.match(url):
        return Picture(url, hashlib.sha256(url.encode()).hexdigest(), USUAL_TOKENS)
    if not (start := _DATA_URL.match(url)):
        raise ImageError(
            f"names an image as {url[:60]!r}, but no file is ever opened; "
            "give a PIL image, bytes, a base64 data URL or an http(s) URL"
        )
    try:
        written = "".join(url[start.end() :].split()).rstrip("=")
        data = base64.b64decode(written + "=" * (-len(written) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ImageError("has an image whose data is not base64") from None
    return Picture(_data_url(data), hashlib.sha256(data).hexdigest(), _tokens(data))


def _data_url(data: bytes) -> str:
    """By what the bytes are, since Anthropic refuses an image whose stated type is wrong."""
    if len(data) > LARGEST_IMAGE:
        raise ImageError(
            f"has an image of {len(data):,} bytes, and the limit is {LARGEST_IMAGE >> 20} MiB; scale it down"
        )
    if kind := _SIGNATURES.match(data):
        return f"data:image/{kind.lastgroup};base64,{base64.b64encode(data).decode()}"
    if image := _opened(data, "BMP", "TIFF"):
        return _data_url(_encoded(image))
    raise ImageError("has an image that is not PNG, JPEG, GIF, WebP, BMP or TIFF")


def _opened(data: bytes, *formats: str) -> Any:
    """Only its header is read. None if that fails."""
    from PIL import Image

    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def _encoded(image: Any) -> bytes:
    """Without loss, unless that is too large."""
    try:
        exact = image if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else image.convert("RGB")
        exact.save(saved := io.BytesIO(), "PNG", compress_level=1)
        if saved.tell() > LARGEST_IMAGE:
            image.convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=90)
    except (OSError, ValueError) as error:
        raise ImageError(f"has an image that cannot be read: {first_line(error)}") from None
    return saved.getvalue()


def _tokens(data: bytes) -> int:
    """Models differ, and scale large images down."""
    if not (image := _opened(data, "PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")):
        return USUAL_TOKENS
    return min(
        MOST_TOKENS, max(FEWEST_TOKENS, math.ceil(int(image.width * image.height) / PIXELS_IN_A_TOKEN))
    )

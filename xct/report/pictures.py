"""Pictures as addresses that hold their own data."""

from base64 import b64encode
from io import BytesIO

from PIL.Image import Image


def encode(picture: Image, quality: int | None) -> bytes:
    """A JPEG file of that quality, or for None a PNG."""
    file = BytesIO()
    if quality is None:
        picture.save(file, "PNG", compress_level=1)
    else:
        picture.save(file, "JPEG", quality=quality)
    return file.getvalue()


def address(file: bytes) -> str:
    kind = "png" if file.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{b64encode(file).decode()}"

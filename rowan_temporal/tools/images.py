"""The images that every provider accepts."""

import re

MAX_IMAGE_BYTES = 3_750_000
"""5 MB in base64."""

IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
"""How a file of each type begins, as a pattern."""


def image_type(data: bytes) -> str | None:
    """The type of an image, going by its first bytes."""
    return next((name for name, signature in IMAGE_SIGNATURES.items() if re.match(signature, data)), None)

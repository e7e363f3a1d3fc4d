"""The images that every provider accepts."""

MAX_IMAGE_BYTES = 3_750_000
"""5 MB in base64."""

IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
"""How a file of each type begins, as a pattern."""

"""Takes all but the pixels out of a JPEG or PNG file, with no new encoding. Its tags may say where it was taken."""

import re
from collections.abc import Iterator

PNG = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# Within a scan, 0xFF is followed by a zero or by the number of a restart.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END, _SCAN, _JFIF, _ADOBE = 0xD9, 0xDA, 0xE0, 0xEE
# Version 1.1, with square pixels and no thumbnail.
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def without_metadata(content: bytes) -> bytes:
    return b"".join(_png_chunks(content) if content.startswith(PNG) else _jpeg_segments(content))


def _png_chunks(content: bytes) -> Iterator[bytes]:
    yield content[: (start := len(PNG))]
    kind = b""
    while start < len(content) and kind != b"IEND":
        kind, end = content[start + 4 : start + 8], start + 12 + int.from_bytes(content[start : start + 4])
        if kind in _PNG_CHUNKS:
            yield content[start:end]
        start = end


def _jpeg_segments(content: bytes) -> Iterator[bytes]:
    """Up to the end of its first picture. JFIF's and Adobe's segments say how the colours are coded."""
    yield content[:2]
    found = _MARKER.search(content, 2)
    while found and (marker := found[0][1]) != _END:
        start = found.start()
        found = _MARKER.search(content, end := start + 2 + int.from_bytes(content[start + 2 : start + 4]))
        segment = content[start : end if marker != _SCAN else found.start() if found else None]
        if marker == _JFIF and segment[4:9] == b"JFIF\0":
            yield _PLAIN_JFIF
        elif marker == _ADOBE and segment[4:9] == b"Adobe":
            yield b"\xff\xee\x00\x0e" + segment[4:16]
        elif marker < _JFIF:
            yield segment
    yield bytes([0xFF, _END])

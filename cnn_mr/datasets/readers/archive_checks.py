"""What any archive must pass, whether it is unpacked or read in place."""

import lzma
import tarfile
import zlib

from cnn_mr.errors import Error

MAX_BYTES = 2**38
MAX_MEMBERS = 5_000_000
# Pictures hardly shrink at all. Arrays of mostly zeros may, so small archives are exempt.
MAX_RATIO, RATIO_FROM_BYTES = 200, 2**30
DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError)


def unpacked_limit(size: int) -> int:
    return min(MAX_BYTES, max(RATIO_FROM_BYTES, MAX_RATIO * size))


def require_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a damaged header for the end, and stops before a compressed file's checksum."""
    assert archive.fileobj
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(2 * tarfile.BLOCKSIZE).strip(b"\0") or archive.fileobj.tell() == archive.offset:
        raise tarfile.ReadError("it has no proper end")
    archive.fileobj.read(2**20)


def damaged(path: object, error: Exception) -> Error:
    cause = str(error).splitlines()[0].rstrip(":")
    return Error(f"{path} is damaged or cut short ({cause}).\nCopy or download it again.")

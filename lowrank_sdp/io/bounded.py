"""Reading a whole file, gzipped or not, within the machine's memory."""

import gzip
import io
import os
import zlib

from lowrank_sdp.memory import require_memory

_PIECE = 2**24
_COPIES = 6  # of a text, while it is parsed: its bytes, their decoding, its fields, their numbers
#: Real files shrink 2 to 50 times under gzip, and one made to exhaust memory 1,000 times.
_MOST_EXPANSION, _ALWAYS_UNPACKED = 200, 2**25


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content, unpacked if it is gzip. Errors speak of "it": the caller names the file."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        require_memory(_COPIES * size, "reading it")
        data = _joined(file, size or _PIECE)
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _joined(gzip.GzipFile(fileobj=(packed := io.BytesIO(data))), _PIECE, packed)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"it is truncated or damaged ({error}).") from None


def _joined(stream: io.BufferedIOBase, step: int, packed: io.BytesIO | None = None) -> bytes:
    """Piece by piece, because neither a pipe nor gzip tells its length."""
    pieces, size = [], 0
    while piece := stream.read(step):
        pieces.append(piece)
        size += len(piece)
        require_memory(_COPIES * size, "reading it")
        if packed and size > max(_ALWAYS_UNPACKED, _MOST_EXPANSION * packed.tell()):
            raise ValueError(
                f"it unpacks to over {_MOST_EXPANSION} times its size. If that is right, unpack "
                "it first."
            )
    return b"".join(pieces)

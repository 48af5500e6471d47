"""Validated, chunked access to the frames of a movie."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed

from lowrank_sdp import chunked
from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tiff import TiffStack
from lowrank_sdp.linalg.parallel import thread_map
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers

_CHUNK_PIXELS = 2**18  # a chunk's working images then stay in the processor's cache
_SHORT_MOVIE_PIXELS = 2**21  # joblib's polling would add a tenth to the time of a shorter movie
_MIN_FRAME_SIDE = 5
_BYTES_PER_PIXEL = 400  # calibration holds a few frames, each in many working images

Result = TypeVar("Result")


class Movie:
    """A sliceable array-like of shape (frames, rows, columns), or one frame.

    Its frames are numbered from ``first_frame_index``.
    """

    def __init__(self, frames: Any, first_frame_index: int = 0) -> None:
        if not hasattr(frames, "dtype"):
            frames = numbers(frames, "frames")
        shape = tuple(frames.shape)
        if len(shape) in (3, 4) and shape[-1] in (3, 4):
            raise ValueError(f"frames of shape {shape} look like colour images: pass one channel.")
        if len(shape) not in (2, 3):
            raise ValueError(
                f"frames must have shape (frames, rows, columns), with no axis for colour "
                f"channels or planes, got {shape}."
            )
        self.shape, self.n_frames = shape[-2:], shape[0] if len(shape) == 3 else 1
        if self.n_frames == 0 or min(self.shape) < _MIN_FRAME_SIDE:
            raise ValueError(
                f"frames must hold at least one frame of {_MIN_FRAME_SIDE} × {_MIN_FRAME_SIDE} "
                f"pixels, got shape {shape}."
            )
        height, width = self.shape
        require_memory(
            _BYTES_PER_PIXEL * height * width, f"A frame of {height} × {width} pixels", "Crop it."
        )
        self._frames: Any = frames if len(shape) == 3 else numbers(frames, "frames")[None]
        self._first_frame_index = first_frame_index

    def count_frames_for(self, pixel_count: int) -> int:
        """The number of frames that hold about ``pixel_count`` pixels; at least 1."""
        return max(pixel_count // (self.shape[0] * self.shape[1]), 1)

    def read_sample(self, indices: Array) -> Array:
        """The frames at ``indices`` without duplicates, whose noise would be fitted as signal."""
        frames = map(self._validate_chunk, self._read_frames(indices), indices)
        frame_by_checksum = {zlib.crc32(frame.tobytes()): frame for frame in frames}
        return np.concatenate(list(frame_by_checksum.values()))

    def map(
        self, function: Callable[[int, Array], Result], n_jobs: int = 1, prefer: str = "threads"
    ) -> Iterator[Result]:
        """Yield ``function(index of the first frame, chunk)`` for each chunk, in order."""
        chunk_length = self.count_frames_for(_CHUNK_PIXELS)
        starts = range(0, self.n_frames, chunk_length)
        chunks = (
            (
                self._first_frame_index + start,
                self._validate_chunk(self._frames[start : start + chunk_length], start),
            )
            for start in starts
        )
        if prefer == "threads" and self.n_frames <= self.count_frames_for(_SHORT_MOVIE_PIXELS):
            return iter(thread_map(lambda chunk: function(*chunk), list(chunks), n_jobs))
        parallel = Parallel(min(n_jobs, len(starts)), prefer=prefer, return_as="generator")
        return parallel(delayed(function)(*chunk) for chunk in chunks)

    def _read_frames(self, indices: Array) -> list[Array]:
        return [self._frames[index : index + 1] for index in indices.tolist()]

    def _validate_chunk(self, frames: Any, start: int) -> Array:
        chunk = np.asarray(frames)
        if chunk.dtype.kind in "iu":
            return chunk
        first = self._first_frame_index + start
        return numbers(chunk, f"The movie, between frames {first} and {first + len(chunk) - 1},")


class _DaskMovie(Movie):
    """Each block is processed on its worker, by one thread. Only samples are transferred."""

    def __init__(self, frames: chunked.Chunked) -> None:
        has_known_shape = not np.isnan(frames.shape).any()
        super().__init__(frames if has_known_shape else frames.copy().compute_chunk_sizes())

    def map(
        self, function: Callable[[int, Array], Result], n_jobs: int = 1, prefer: str = "threads"
    ) -> Iterator[Result]:
        lazy_function, lengths = chunked.lazy(function), chunked.block_lengths(self._frames)
        blocks = zip(
            chunked.row_blocks(self._frames), accumulate([0, *lengths]), lengths, strict=False
        )
        tasks = [
            chunked.lazy(_map_block)(lazy_function, block, start)
            for block, start, size in blocks
            if size
        ]
        return chain.from_iterable(chunked.compute(tasks))

    def _read_frames(self, indices: Array) -> list[Array]:
        return list(self._frames[indices].compute()[:, None])


def _map_block(
    function: Callable[[int, Array], Result], block: Array, first_frame_index: int
) -> list[Result]:
    return list(Movie(block, first_frame_index).map(function))


@contextmanager
def open_movie(frames: Any, **selection: Any) -> Iterator[Movie]:
    """``selection`` holds the series, channel and plane of a TIFF file, as in `TiffStack`."""
    if isinstance(frames, str | os.PathLike):
        with TiffStack(frames, **selection) as stack:
            yield Movie(stack)
    elif names := [name for name, value in selection.items() if value is not None]:
        raise ValueError(f"{names[0]} applies only to a TIFF file. Index the array instead.")
    else:
        is_chunked = chunked.is_chunked(frames) and frames.ndim > 2
        yield _DaskMovie(frames) if is_chunked else Movie(frames)

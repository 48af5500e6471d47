"""TIFF movies, read a few frames at a time along the time axis of a tifffile series."""

import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import tifffile

from lowrank_sdp.arrays import Array

#: tifffile labels a plain stack's axis as channels in ImageJ and OME files. Alone, unnamed and
#: longer than this, such an axis is time.
_MAX_CHANNEL_COUNT = 4
#: The axis codes that can be time, in order of preference: time, unlabelled, depth.
_TIME_AXIS_CODES = ("T", "IQ", "Z")
_MAX_LISTED_SERIES = 4


class _Selection(NamedTuple):
    """The frames that one series contributes."""

    series: tifffile.TiffPageSeries
    page_indices: Array
    #: The index along the pages' own colour axis; None if they are greyscale.
    sample_index: int | None


class TiffStack:
    """The frames of one file, with an array's ``shape``, ``dtype`` and slices of the first axis.

    Use it in a ``with`` block. A truncated file raises ValueError, and so does one with several
    series, channels or planes unless the parameter of that name selects one.

    Parameters
    ----------
    path : path
    series : int or "all", optional
        The index of a series, such as a stage position. "all" concatenates them in time.
    channel : int, optional
        The index of a channel, or of a colour sample.
    plane : int, optional
        The index along the remaining axes, usually depth.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        series: int | str | None = None,
        channel: int | None = None,
        plane: int | None = None,
    ) -> None:
        self._path = os.fspath(path)
        with self._translate_errors():
            self._file = tifffile.TiffFile(path)
            try:
                _check_complete(self._file)
                self._selections = [
                    _select_frames(self._file, selected, channel, plane)
                    for selected in _select_series(self._file, series)
                ]
            except BaseException:
                self._file.close()
                raise
        self._starts = np.cumsum([0, *(len(part.page_indices) for part in self._selections)])
        height, width, self.dtype = _get_frame_format(self._selections[0].series)
        self.shape = (int(self._starts[-1]), height, width)

    def __getitem__(self, frames: slice) -> Array:
        indices = range(self.shape[0])[frames]
        chunk = np.empty((len(indices), *self.shape[1:]), self.dtype)
        with self._translate_errors():
            for chunk_index, frame_index in enumerate(indices):
                chunk[chunk_index] = self._read_frame(frame_index)
        return chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise tifffile's errors as a ValueError that names the file."""
        try:
            yield
        except (OSError, MemoryError):
            raise
        except tifffile.TiffFileError as error:
            cause = (
                error if "not a TIFF" in str(error) else f"it is truncated or damaged ({error})."
            )
            raise ValueError(f"Cannot read {self._path}: {cause}") from None
        except ValueError as error:
            raise ValueError(f"Cannot read {self._path}: {error}") from None
        except Exception as error:  # each of tifffile's parsers and codecs has its own class
            message = f"Cannot read {self._path}: it is truncated or damaged ({error})."
            raise ValueError(message) from error

    def _read_frame(self, index: int) -> Array:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        series, page_indices, sample_index = self._selections[part]
        image = _read_page(self._file, series, int(page_indices[index - self._starts[part]]))
        if sample_index is None:
            return image
        return image.take(sample_index, axis=series.keyframe.axes.index("S"))


def _read_page(file: tifffile.TiffFile, series: tifffile.TiffPageSeries, index: int) -> Array:
    keyframe = series.keyframe
    if _is_contiguous(series):  # large ImageJ and all MetaMorph stacks list only the first page
        file.filehandle.seek((series.dataoffset or 0) + index * keyframe.nbytes)
        stored_dtype = series.dtype.newbyteorder(file.byteorder)
        return file.filehandle.read_array(stored_dtype, keyframe.size).reshape(keyframe.shape)
    page: Any = series[index]
    _check_offset(file, _get_data_end(page))
    return page.asarray().reshape(keyframe.shape)


def _is_contiguous(series: tifffile.TiffPageSeries) -> bool:
    return not series.is_multifile and series.dataoffset is not None


def _get_frame_format(series: tifffile.TiffPageSeries) -> tuple[int, int, np.dtype[Any]]:
    return series.keyframe.imagelength, series.keyframe.imagewidth, series.dtype


def _get_data_end(page: Any) -> float:
    """The file offset at which a page's pixels end. A truncated page may not state it."""
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=math.inf)


def _check_offset(file: tifffile.TiffFile, offset: float) -> None:
    if offset > file.filehandle.size:
        raise ValueError("it is truncated: its frames run past the end of the file.")


def _check_complete(file: tifffile.TiffFile) -> None:
    """tifffile only logs a broken page list or a short ImageJ stack, and reads what is there."""
    pages, handle, layout = file.pages, file.filehandle, file.tiff
    if len(pages) == 0 or pages.next_page_offset is None:
        raise ValueError("it is truncated: it holds no whole frame.")
    handle.seek(pages.next_page_offset)
    if struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))[0]:
        raise ValueError(f"it is truncated: the list of frames breaks off at {len(pages)}.")
    _check_offset(file, _get_data_end(pages.get(len(pages) - 1)))
    if len(pages) == 1 and file.is_imagej and not file.is_ome and pages.first.is_final:
        image_count = (file.imagej_metadata or {}).get("images", 1)
        _check_offset(file, pages.first.dataoffsets[0] + image_count * pages.first.nbytes)


def _find_stored_pages(file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> Array:
    """A mask of the series' pages that are in this file: OME metadata can describe several."""
    page_count = series.size // series.keyframe.size
    if _is_contiguous(series):
        _check_offset(file, (series.dataoffset or 0) + series.nbytes)
        return np.ones(page_count, bool)
    if len(series) < page_count:
        raise ValueError(f"it is truncated: it lists {len(series)} of {page_count} pages.")
    return np.array([page is not None and page.parent is file for page in series])[:page_count]


def _select_series(
    file: tifffile.TiffFile, choice: int | str | None
) -> list[tifffile.TiffPageSeries]:
    """The series to concatenate. Thumbnails and series stored in other files do not count."""
    stored = {k: one for k, one in enumerate(file.series) if _find_stored_pages(file, one).any()}
    stored = {k: one for k, one in stored.items() if not one.keyframe.is_reduced} or stored
    candidates = list(stored.values())
    formats = {_get_frame_format(one) for one in candidates}
    # tifffile starts an unnamed series at each frame that is appended to a file.
    is_appended = all(
        one.kind == "shaped" and not one.name and one.size == one.keyframe.size
        for one in candidates
    )
    if len(formats) == 1 and (choice == "all" or (choice is None and is_appended)):
        return candidates
    listed = [
        f"{index}: {one.name + ', ' if one.name else ''}{one.dtype} of shape {one.shape}"
        for index, one in list(stored.items())[:_MAX_LISTED_SERIES]
    ] + ["…"] * (len(stored) > _MAX_LISTED_SERIES)
    description = f"{len(stored)} series ({'; '.join(listed)})"
    if choice == "all":
        raise ValueError(f"series='all' needs frames of one shape and type; it has {description}.")
    hint = " Use 'all' to concatenate them in time." * (len(formats) == 1)
    return [stored[_select_index("series", choice, list(stored), description, hint)]]


def _select_index(name: str, choice: Any, indices: list[int], content: str, hint: str = "") -> int:
    """The user's ``choice`` among ``indices``; it may be None if there is only one."""
    if choice is None and len(indices) == 1:
        return indices[0]
    if isinstance(choice, int | np.integer) and choice in indices:
        return int(choice)
    allowed = f"{indices[0]} to {indices[-1]}" if len(indices) > 1 else str(indices[0])
    received = "" if choice is None else f", got {choice!r}"
    raise ValueError(f"it has {content}. Set {name} (--{name}) to {allowed}{received}.{hint}")


def _select_frames(
    file: tifffile.TiffFile, series: tifffile.TiffPageSeries, channel: int | None, plane: int | None
) -> _Selection:
    """Select one channel and one plane of ``series`` at every time that this file holds."""
    layout = f"(axes {series.axes}, shape {series.shape})"
    pages = _arrange_pages(file, series, is_channel_given=channel is not None)
    is_stored = _find_stored_pages(file, series)[pages]
    # A page's colour samples count as channels, and vary fastest.
    sample_count = series.keyframe.samplesperpixel
    channels = np.flatnonzero(is_stored.any(axis=(1, 2)).repeat(sample_count)).tolist()
    noun = "colour channels" if len(channels) > 1 else "channel"
    hint = ' If these are frames, save them with photometric="minisblack".' * (sample_count > 1)
    channel = _select_index("channel", channel, channels, f"{len(channels)} {noun} {layout}", hint)
    channel, sample_index = divmod(channel, sample_count)
    planes = np.flatnonzero(is_stored[channel].any(axis=1)).tolist()
    noun = "planes" if len(planes) > 1 else "plane"
    plane = _select_index("plane", plane, planes, f"{len(planes)} {noun} a frame {layout}")
    times = np.flatnonzero(is_stored[channel, plane])
    if len(gaps := np.flatnonzero(np.diff(times) > 1)):
        raise ValueError(f"it is damaged: frame {times[gaps[0]] + 1} is missing {layout}.")
    page_indices = pages[channel, plane, times]
    return _Selection(series, page_indices, sample_index if sample_count > 1 else None)


def _arrange_pages(
    file: tifffile.TiffFile, series: tifffile.TiffPageSeries, is_channel_given: bool
) -> Array:
    """The series' page indices, by channel, plane and time."""
    dimensions = [item for item in zip(series.axes, series.shape, strict=True) if item[1] > 1]
    page_ndim = sum(size > 1 for size in series.keyframe.shape)
    dimensions = dimensions[: len(dimensions) - page_ndim]
    codes, sizes = "".join(code for code, _ in dimensions), [size for _, size in dimensions]
    if "Y" in codes or "X" in codes or series.keyframe.imagedepth > 1:
        raise ValueError(
            f"its pages are not single frames (axes {series.axes}, shape {series.shape}). "
            "Load it with tifffile.imread, and pass an array of shape (frames, rows, columns)."
        )
    is_long_channel_axis = codes == "C" and sizes[0] > _MAX_CHANNEL_COUNT
    if is_long_channel_axis and not is_channel_given and not _declares_channels(file):
        codes = "T"
    channel_axes = [axis for axis, code in enumerate(codes) if code == "C"]
    by_length = np.argsort(sizes, kind="stable")[::-1].tolist()
    time_axes = [axis for group in _TIME_AXIS_CODES for axis in by_length if codes[axis] in group]
    time_axes = time_axes[:1]
    plane_axes = [axis for axis in range(len(codes)) if axis not in channel_axes + time_axes]
    groups = channel_axes, plane_axes, time_axes
    pages = np.arange(math.prod(sizes)).reshape(sizes)
    pages = pages.transpose(channel_axes + plane_axes + time_axes)
    return pages.reshape([math.prod(sizes[axis] for axis in group) for group in groups])


def _declares_channels(file: tifffile.TiffFile) -> bool:
    """Whether the metadata names or colours the channels, which tifffile's default does not."""
    if (file.imagej_metadata or {}).get("mode") in ("composite", "color"):
        return True
    return bool(re.search(r"Channel [^>]*\b(Name|Color|Fluor)=", file.ome_metadata or ""))

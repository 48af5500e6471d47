import struct

import numpy as np
import pytest
import tifffile

from lowrank_sdp.io.tiff import TiffStack

FRAMES = np.random.default_rng(0).integers(4000, size=(6, 18, 20)).astype(np.uint16)
LAYOUTS = [
    {},
    {"metadata": None},
    {"bigtiff": True},
    {"byteorder": ">"},
    {"compression": "zlib", "predictor": True},
    {"tile": (16, 16)},
    {"rowsperstrip": 4, "metadata": None},
    {"truncate": True},
    {"imagej": True},
    {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "TYX"}},
    {"ome": True, "metadata": {"axes": "TYX"}},
    {"ome": True},
    {"imagej": True, "metadata": {"axes": "ZYX"}, "compression": "zlib"},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "movie.tif"


def read_stack(path, **selection):
    with TiffStack(path, **selection) as stack:
        return np.concatenate([stack[:2], stack[2:]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stack_reads_each_layout(path, layout):
    tifffile.imwrite(path, FRAMES, **layout)
    np.testing.assert_array_equal(read_stack(path), FRAMES)


@pytest.mark.parametrize("count", [1, 6])
def test_appended_frames_form_one_movie(path, count):
    for frame in FRAMES[:count]:
        tifffile.imwrite(path, frame.astype(np.float32), append=True)
    np.testing.assert_array_equal(read_stack(path), FRAMES[:count])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncated_file_is_rejected_or_complete(path, layout):
    tifffile.imwrite(path, FRAMES, **layout)
    whole, refused = path.read_bytes(), 0
    for size in np.linspace(4, len(whole) - 1, 40).astype(int):
        path.write_bytes(whole[:size])
        try:
            frames = read_stack(path)
        except ValueError as error:
            refused += 1
            assert "movie.tif" in str(error)
            assert "truncated" in str(error)
        else:
            np.testing.assert_array_equal(frames, FRAMES)
    assert refused > 30


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 18, 20, 3), {"photometric": "rgb"}),
        ((5, 2, 18, 20), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        ((2, 18, 20), {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_stack_rejects_colour_without_channel(path, shape, options):
    tifffile.imwrite(path, np.zeros(shape, np.uint8), **options)
    with pytest.raises(ValueError, match="colour"):
        read_stack(path)


def test_error_names_invalid_file(path):
    with pytest.raises(FileNotFoundError):
        read_stack(path)
    path.write_text("frame,x,y\n")
    with pytest.raises(ValueError, match=r"movie\.tif: not a TIFF"):
        read_stack(path)
    tifffile.imwrite(path, FRAMES[0])
    tifffile.imwrite(path, FRAMES[0, :9], append=True)
    with pytest.raises(ValueError, match="2 series"):
        read_stack(path)


def write_metamorph_stack(path, frames):
    """One directory for all planes, whose count is the length of the UIC2 tag (33629)."""
    count, height, width = frames.shape
    pixels = frames.astype("<u2").tobytes()
    plane_records = np.tile(np.array([0, 1, 2460000, 0, 2460000, 0], "<u4"), (count, 1))
    plane_records[:, 3] = 20 * np.arange(count)
    tags = {256: width, 257: height, 258: 16, 262: 1, 273: 0, 278: height, 279: frames[0].nbytes}
    records_offset = 8 + 2 + 12 * (len(tags) + 2) + 4
    tags[273] = records_offset + plane_records.nbytes + 8
    entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items()]
    entries.append(struct.pack("<HHII", 33628, 4, 1, tags[273] - 8))
    entries.append(struct.pack("<HHII", 33629, 5, count, records_offset))
    header = b"II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)
    path.write_bytes(header + plane_records.tobytes() + bytes(8) + pixels)


def test_metamorph_stack_yields_all_planes(path):
    write_metamorph_stack(path, FRAMES)
    np.testing.assert_array_equal(read_stack(path), FRAMES)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        read_stack(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("ome", [True, False])
def test_several_series_require_selection(path, ome, compression):
    with tifffile.TiffWriter(path, ome=ome) as writer:
        for frames in (FRAMES[:2], FRAMES[2:]):
            options = {"photometric": "minisblack", "compression": compression}
            writer.write(frames, metadata={"axes": "TYX"}, **options)
    for series in (None, 2, -1, "first"):
        with pytest.raises(ValueError, match=r"movie\.tif.*2 series.*--series"):
            read_stack(path, series=series)
    np.testing.assert_array_equal(read_stack(path, series=1), FRAMES[2:])
    np.testing.assert_array_equal(read_stack(path, series="all"), FRAMES)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True}),
        ("CTZYX", {"ome": True}),
        ("ZCTYX", {"ome": True, "compression": "zlib"}),
        ("CZTYX", {}),
        ("TZYXS", {"photometric": "rgb"}),
        ("TZSYX", {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_hyperstack_requires_channel_and_plane(path, rng, axes, options):
    data = rng.integers(4000, size=(6, 2, 3, 18, 20), dtype=np.uint16)
    stored = np.einsum(f"TZCYX->{axes.replace('S', 'C')}", data)
    tifffile.imwrite(
        path, stored, metadata={"axes": axes}, **{"photometric": "minisblack"} | options
    )
    with pytest.raises(ValueError, match=r"3 colour channels.*--channel"):
        read_stack(path)
    with pytest.raises(ValueError, match=r"2 planes.*--plane"):
        read_stack(path, channel=1)
    np.testing.assert_array_equal(read_stack(path, channel=2, plane=1), data[:, 1, 2])


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list("abcdef")}}},
        {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}},
    ],
)
def test_declared_channels_are_not_time(path, options):
    tifffile.imwrite(path, FRAMES, **options)
    with pytest.raises(ValueError, match="6 colour channels"):
        read_stack(path)
    np.testing.assert_array_equal(read_stack(path, channel=4), FRAMES[4:5])


def test_thumbnail_is_not_a_series(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(FRAMES[0, ::2, ::2], subfiletype=1, metadata=None)
        writer.write(FRAMES, metadata=None)
    np.testing.assert_array_equal(read_stack(path), FRAMES)


def test_multi_file_ome_series_yields_only_the_named_file(tmp_path):
    data = np.stack([FRAMES, FRAMES + 1], axis=1)
    references = "".join(
        f'<TiffData FirstT="{3 * k}" IFD="0" PlaneCount="6">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(2)
    )
    for k in range(2):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{k}"><Image ID="Image:0">'
            '<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="20" SizeY="18" SizeC="2" '
            f'SizeZ="1" SizeT="6">{references}</Pixels></Image></OME>'
        )
        options = {"description": description, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(tmp_path / f"{k}.ome.tif", data[3 * k : 3 * k + 3], **options)
    np.testing.assert_array_equal(read_stack(tmp_path / "0.ome.tif", channel=0), FRAMES[:3])
    np.testing.assert_array_equal(read_stack(tmp_path / "1.ome.tif", channel=1), FRAMES[3:] + 1)
    (tmp_path / "0.ome.tif").unlink()
    np.testing.assert_array_equal(read_stack(tmp_path / "1.ome.tif", channel=1), FRAMES[3:] + 1)

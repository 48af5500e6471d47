import pytest

from lowrank_sdp.datasets.localization import load_us_cities


def test_headers_in_any_case_and_empty_rows(tmp_path):
    (tmp_path / "cities.csv").write_text("Name, Lat, LON\nA, 40, -74\n,,\nB, 40, -118\n")
    assert load_us_cities(tmp_path / "cities.csv").ravel() == pytest.approx([0.5, 0, -0.5, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lat;lon\n1;2\n93;4\n", "90 degrees"),
        ("lat,lon\n1,2\n3,\n", "line 3"),
        ("lat,lon\n1,2\n", "two or more"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "cities.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_us_cities(tmp_path / "cities.csv")

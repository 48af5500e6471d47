from pathlib import Path

import numpy as np
import pandas as pd
import pytest

T = np.arange(48) / 4
Y = 3 * np.cos(2 * np.pi * 0.7 * T + 0.5)
IS_OBSERVED = np.arange(48) % 7 != 3
DATES = pd.Timestamp("2024-03-30") + pd.to_timedelta(T, "D")
SERIES = {
    "named": (pd.DataFrame({"level": Y, "Time (s)": T}).to_csv(), ""),
    "bare": (pd.DataFrame({"t": T, "y": Y})[IS_OBSERVED].to_csv(header=False, index=False), ""),
    "dates": (pd.DataFrame({"when": DATES, "level": Y})[IS_OBSERVED].to_csv(index=False), ""),
    "gaps": ("".join(f"{y}\n" for y in np.where(IS_OBSERVED, Y, np.nan)), "--step 0.25"),
    "row": (",".join(map(str, np.where(IS_OBSERVED, Y, ""))), "--step 0.25"),
    "chosen": (pd.DataFrame({"a": Y**2, "b": T, "c": Y}).to_csv(), "--time b --columns c"),
}


@pytest.mark.parametrize("form", SERIES)
def test_series_layouts_give_same_lines(run, form):
    Path("in.csv").write_text(SERIES[form][0])
    lines = run(f"line-spectrum in.csv {SERIES[form][1]}")["lines"]
    found = sorted(list(line.values()) for line in lines)
    np.testing.assert_allclose(found, [[-0.7, 1.5, -0.5], [0.7, 1.5, 0.5]], atol=1e-5)


@pytest.mark.parametrize(
    "form", ["%d.%m.%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%d %b %Y", "%b %d %Y", "%Y%m%d", "%d.%m.%y"]
)
def test_date_formats_are_read_as_days(run, form):
    days = np.flatnonzero(IS_OBSERVED)
    dates = (pd.Timestamp("2024-05-05") + pd.to_timedelta(days, "D")).strftime(form)
    frame = pd.DataFrame({"Datum": dates, "Wert": Y[IS_OBSERVED]})
    frame.to_csv("in.csv", sep=";", decimal=",", index=False)
    summary = run("line-spectrum in.csv" + f" --date-format {form}" * ("%y" in form))
    assert summary["cycles_per"] == "day"
    assert [abs(line["frequency"]) for line in summary["lines"]] == pytest.approx([0.175] * 2)


def test_date_format_rejects_duplicate_field(refusal):
    Path("in.csv").write_text("date,y\n1.2.24 9:30,1\n2.2.24 9:30,5\n")
    assert "twice" in refusal("line-spectrum in.csv --date-format %d.%m.%y%H:%m")


def test_complex_samples_give_single_line(run):
    np.save("in.npy", 2 * np.exp(-2j * np.pi * 0.2 * np.arange(32)))
    (line,) = run("atomic_norm in.npy")["lines"]
    assert (line["frequency"], line["amplitude"]) == pytest.approx((-0.2, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y\n1\n2\n\n3\n4\n", "line 4"),  # dropping it would move the later samples
        ("a,b\n1,2\n0,3\n4,1\n", "--time"),
        ("a,b,c\n1,2,3\n2,3,1\n", "--columns"),
        ("date,y\n01/02/2024,1\n02/02/2024,5\n", "day or the month first"),
        ("date,y\n2024-01-01,1\nsoon,5\n", "line 3"),
        ("date,y\n31.01.2024,1\n31.02.2024,5\n", "line 3"),
        ("month,y\nJan-24,1\nMar-24,5\n", "--date-format"),
    ],
)
def test_ambiguous_times_are_rejected(refusal, text, cause):
    Path("in.csv").write_text(text)
    assert cause in refusal("line-spectrum in.csv")


@pytest.mark.parametrize(
    ("form", "spacing", "frequency"),
    [("%H%M", "15min", 8.0), ("%Y.%m", "MS", 1 / 365.25), ("%m.%Y", "MS", 1 / 365.25)],
)
def test_numeric_dates_require_date_format(run, refusal, form, spacing, frequency):
    dates = pd.date_range("2010-01-01", periods=48, freq=spacing)
    days = (dates - dates[0]) / pd.Timedelta(days=1)
    level = np.cos(2 * np.pi * frequency * days)
    pd.DataFrame({"time": dates.strftime(form), "level": level}).to_csv("in.csv", index=False)
    assert f"--date-format {form}" in refusal("line-spectrum in.csv")
    lines = run(f"line-spectrum in.csv --date-format {form}")["lines"]
    assert [abs(line["frequency"]) for line in lines] == pytest.approx([frequency] * 2)


@pytest.mark.parametrize(
    ("t", "option"),
    [(50 * np.arange(48), ""), (np.r_[0:60:2, 100:160:2], "--date-format none")],
)
def test_regular_numbers_are_not_parsed_as_clock_times(run, t, option):
    pd.DataFrame({"time": t, "level": np.cos(0.04 * t)}).to_csv("in.csv", index=False)
    lines = run(f"line-spectrum in.csv {option}")["lines"]
    assert [2 * np.pi * abs(line["frequency"]) for line in lines] == pytest.approx([0.04] * 2)


def test_step_warns_when_overriding_times(run):
    pd.DataFrame({"time": T, "level": Y}).to_csv("in.csv", index=False)
    lines = run("line-spectrum in.csv --step 0.5", warning="overrides")["lines"]
    assert abs(lines[0]["frequency"]) == pytest.approx(0.35)


def test_header_beyond_last_line_is_rejected(refusal):
    Path("in.csv").write_text(SERIES["named"][0])
    assert "ends before the header's line, 99" in refusal("line-spectrum in.csv --header 99")


TIMESTAMPS = pd.date_range("2024-02-26 05:00", periods=150, freq="90min")
LEVELS = np.cos(2 * np.pi * 1.932 * np.arange(150) / 16)


@pytest.mark.parametrize(
    ("formats", "option"),
    [
        ({"date": "%F", "hour": "%H", "minute": "%M"}, ""),
        ({"date": "%F", "hour": "%H", "min": "%M"}, "--columns level"),
        ({"Date": "%d.%m.%Y", "Time": "%H:%M"}, ""),
        ({"time": "%I:%M:%S %p", "date": "%Y%m%d"}, ""),
        ({"Datum": "%F", "Zeit": "%H:%M"}, ""),
        ({"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"}, ""),
        ({"jour": "%F", "heure": "%H", "mn": "%M"}, "--time jour,heure,mn"),
    ],
)
def test_date_and_time_of_day_columns_are_joined(run, formats, option):
    columns = {name: TIMESTAMPS.strftime(form) for name, form in formats.items()}
    pd.DataFrame(columns | {"level": LEVELS}).to_csv("in.csv", index=False)
    summary = run(f"line-spectrum in.csv {option}")
    assert [abs(line["frequency"]) for line in summary["lines"]] == pytest.approx([1.932] * 2)
    assert summary["max_frequency"] == pytest.approx(8)


@pytest.mark.parametrize(
    ("name", "form", "option", "cause"),
    [
        ("slot", "%H", "--columns level", "--time date,COLUMN"),
        ("slot", "%H", "--columns level --time date", "distinct times"),
        ("hour", "%H%M", "--columns level", "HH:MM"),
    ],
)
def test_incomplete_times_are_rejected(refusal, name, form, option, cause):
    columns = {"date": TIMESTAMPS.date, name: TIMESTAMPS.strftime(form), "level": LEVELS}
    pd.DataFrame(columns).to_csv("in.csv", index=False)
    assert cause in refusal(f"line-spectrum in.csv {option}")


def test_measurement_named_like_time_of_day_is_not_joined(run):
    dates = pd.date_range("2024-01-01", periods=48)
    pd.DataFrame({"date": dates, "hours": 5 + Y, "mood": Y}).to_csv("in.csv", index=False)
    assert run("line-spectrum in.csv --columns mood --figure out.png")["columns"] == [
        "date",
        "mood",
    ]

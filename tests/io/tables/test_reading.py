import gzip
import itertools

import numpy as np
import pandas as pd
import pytest

import lowrank_sdp as sdp

CLEAN = "town,height,income\nÉvora,1.5,12345.5\nNew York,-2.25,2345.25\nZoë,0.125,1000000\nx,7,12\n"
EXPECTED = {
    "town": ["Évora", "New York", "Zoë", "x"],
    "height": [1.5, -2.25, 0.125, 7],
    "income": [12345.5, 2345.25, 1e6, 12],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sdp.read_table(path, **options)

    return read


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blanks": CLEAN.replace("New York", '"New York"')
    .replace(",", "   ")
    .replace("x   ", "x\t")
    .replace("\n", " \n  "),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "thousands points": GERMAN.replace("12345", "12.345").replace("1000000", "1.000.000"),
    "thousands spaces": GERMAN.replace("12345", "12\u00a0345").replace("1000000", "1 000 000"),
    "thousands commas": CLEAN.replace("12345.5", '"12,345.5"').replace("1000000", '"1,000,000"'),
    "Swiss": CLEAN.replace("12345", "12’345"),
    "minus": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
    "full width": CLEAN.replace("1.5", "１．５"),
    "Fortran": CLEAN.replace("0.125", "1.25D-01"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Survey of 2024, draft\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\nSamples,4,\n" + CLEAN,
    "group row": "Place,Values,\n" + CLEAN,
    "units": CLEAN.replace("\n", "\n,m,[EUR]\n", 1),
    "dashes as units": CLEAN.replace("\n", "\n,-,-\n", 1),
    "comments": '# one, "two\n% three\n' + CLEAN.replace("Zoë", "# a, b\nZoë") + "#end\n",
    "commented header": "# " + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("Zoë", "\n   \nZoë") + ",,\n\n",
    "empty columns": "".join(f",{line.replace(',', ',,', 1)},\n" for line in CLEAN.splitlines()),
    "data ends in separators": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "doubled ends": CLEAN.replace("\n", "\r\r\n"),
    "old Mac": CLEAN.replace("\n", "\r").rstrip(),
    "decomposed": CLEAN.replace("ë", "e\u0308"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    **{name: GERMAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_equals_clean_table(read, name):
    assert read(VARIANTS[name]).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    "footer",
    [
        "Total,6.375,1014702.75",
        "Mean,1.59,253676\nMax,7,1000000",
        "\nSource: a survey",
        "Note: x,,",
    ],
)
def test_footer_is_skipped_with_warning(read, footer):
    with pytest.warns(UserWarning, match=r"ine [67]"):
        assert read(CLEAN + footer).to_dict("list") == EXPECTED


@pytest.mark.parametrize("name", ["Max", "SD", "#1", "NA", "None"])
def test_last_row_with_statistic_like_label_is_data(read, name):
    assert read(f"{CLEAN}{name},1,2\n")["town"].iloc[-1] == name


FRACTIONS = "0.5,1.5,2.5\n" * 3
AMBIGUOUS = [
    ("a;b\n1.234;5\n2.500;6\n", "line 2.*'1.234'.*--decimal", {"decimal": ","}, [1234, 5]),
    ("a;b\n1,234;5\n2,500;6\n", "line 2.*'1,234'.*--decimal", {"decimal": ","}, [1.234, 5]),
    ('a,b\n7,5\n"1,234",6\n', "line 3.*'1,234'.*--decimal", {"decimal": "."}, [7, 5]),
    ("a\tb\n1.234\t5\n900\t6\n", "line 2.*'1.234'.*--decimal", {"decimal": "."}, [1.234, 5]),
    ("400,410,420\n" + FRACTIONS, "line 1.*400.*--header", {"header": 1}, [0.5, 1.5, 2.5]),
    ("0,1,2\n0,2,7\n", "line 1.*--header", {"header": "none"}, [0, 1, 2]),
    ("n,2019,2020\nA,1500,3000\nB,2100,1900\n", "2019.*--header", {"header": 1}, ["A", 1500, 3000]),
    ("age,pay\nyears,USD\n1,2\n3,4\n", "line 1.*line 2.*--header", {"header": 2}, [1, 2]),
    ("y\n1,5\n2,25\n", "line 2.*'1,5'.*--sep", {"sep": ";"}, [1.5]),
    ("1,5\n2,25\n3\n-4,125\n", "line 1.*'1,5'.*--sep", {"sep": ";"}, [1.5]),
    ("height, m\n1,5\n−2,25\n", "line 2.*--sep", {"sep": ";"}, [1.5]),
    ("1.234,5\n2.000,25\n", "line 1.*--sep", {"sep": ";"}, [1234.5]),
    ("0,1\n1,2\n2,0\n", "line 1.*--sep", {"sep": ","}, [0, 1]),
    ("% share,name\nlow,Ann\n", "line 1.*line 2.*--header", {"header": 1}, ["low", "Ann"]),
    ("% fat\nlow\nhigh\n", "line 1.*line 2.*--header", {"header": 1}, ["low"]),
    ("a,b\n1,2\n3,5\n4,1\n8,8\n", "line 5.*--footer", {"footer": 1}, [1, 2]),
    ("n,v\na,1\nb,2\nTotal,77\n", "line 4.*'Total'.*--footer", {"footer": 0}, ["a", 1]),
    ("n,v\na,1\nSubtotal,1\nb,2\n", "line 3.*--footer", {"footer": 0}, ["a", 1]),
]  # fmt: skip


@pytest.mark.parametrize(("content", "message", "options", "first_row"), AMBIGUOUS)
def test_ambiguous_table_error_names_resolving_option(read, content, message, options, first_row):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).iloc[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a;b\n1.234;0,5\n", [[1234, 0.5]]),  # the other column tells
        ("a;b\n1.234;0.5\n", [[1.234, 0.5]]),
        ("1.234\t5.678\n2.500\t3.125\n", [[1.234, 5.678], [2.5, 3.125]]),
        ("1,5 2,5\n3,5 4,25\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("n0;n1;9,5\nn1;n2;8,5\n", [["n0", "n1", 9.5], ["n1", "n2", 8.5]]),
        ("room 1,room 2\nroom 2,room 3\n", [["room 1", "room 2"], ["room 2", "room 3"]]),
        ("x,tags\n1.5,1;2;3\n2.5,4;5;6\n", [[1.5, "1;2;3"], [2.5, "4;5;6"]]),
        ("1,-2\t\n3,7\t\n", [[1, -2], [3, 7]]),
        ("a,b\n0,1\n1,2\n", [[0, 1], [1, 2]]),
        ("y,\n1.5,\n2.5,\n", [[1.5], [2.5]]),
        ("a,b\n3-,True\n4,FALSE\n", [[-3, "True"], [4, "FALSE"]]),
        ("id,v\n99999999999999999999,1\n5,2\n", [["99999999999999999999", 1], ["5", 2]]),
        ('n,v\n5" disk,1\n"a,b",2\n3" disk,3\n', [['5" disk', 1], ["a,b", 2], ['3" disk', 3]]),
        ("0 1 2\n1 2 3\n", [[0, 1, 2], [1, 2, 3]]),
        ("0,1,2,3\n" + "0.5,1.5,2.5,3.5\n", [[0.5, 1.5, 2.5, 3.5]]),
        ("x,y\n1,2\n#3,4\n5,7\n", [[1, 2], [5, 7]]),
        ('n,v\n"two\n# lines",1\nb,2\n', [["two\n# lines", 1], ["b", 2]]),
        ("y\n1,5\n2\n3\n4\n", [[1.5], [2], [3], [4]]),
        ("id,v\n007,1\nNA,2\n1e5,3\n", [["007", 1], ["NA", 2], ["1e5", 3]]),
        ("t\n1700000000000000001\n", [[1700000000000000001]]),
    ],
)
def test_unambiguous_table_needs_no_option(read, content, rows):
    assert read(content).to_numpy(object).tolist() == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("# units: m\nn,x\na,1\n# b,2\nc,3\n", "line 4.*could be a comment or a row"),
        ("x,y\n-,-\n1,2\n3,4\n", "line 2.*units or missing values"),
        ('n,x,y\na,1,2\n"b,c",3\nd,4,5\n', "line 3.*2 cells"),
        ("x,y\n1,2\n3,4\x005\n", "line 3 has a NUL|not text"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n\n3,#DIV/0!\n", "line 4, column 'y': '#DIV/0!' is not a number"),
        ("4,#DIV/0!,7\n7,4,5\n5,7,4\n", "line 1, column 2"),
        ("x,y\n1,5%\n2,7%\n", "line 2, column 'y': '5%'"),
        ("x;y\n1;2,5\n2;2.5\n3;0,5\n", "line 3.*'2.5' is not a number with the decimal mark ','"),
        ("x,y\n1,2\n3\n4,5\n", "line 3.*1 cells"),
        ("name,x\nA,1,5\nB,2,25\n", "line 1.*2 cells"),
        ("x,y,z\n1,2\n4,5\n6,7,8,9\n4,4\n", "line 1.*3 cells"),
        ('x,n\n1,a\n2,"b\n3,c\n4,d\n', "line 3: a quote is not closed"),
        ('n,x\n"a\nb",1\nc,2\nd,?!\n', "line 5"),
        ("x,y\n1,2\n3,4\n5,6\nx,y\n7,8\n", "line 5"),
        (bytes(range(256)) * 4, "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
        ("%%MatrixMarket matrix\n2 2 1\n1 1 5\n", "Matrix Market"),
    ],
)
def test_malformed_table_error_names_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_labels_are_read_verbatim(read):
    labels = ["1e5", "NA", "None", "7.0", "-", "nan"]
    content = "Group ,x\n" + "".join(f"{label},{k}\n" for k, label in enumerate(labels))
    assert read(content, labels="GROUP")["Group"].tolist() == labels
    assert read(content, labels=[1])["Group"].tolist() == labels


def test_explicit_encoding(read):
    assert read("г,x\nКиев,1\n".encode("cp1251"), encoding="cp1251").loc[0, "г"] == "Киев"


def test_unnamed_first_column_becomes_index(read):
    frame = pd.DataFrame([[1.5, 2.5], [3.5, 4.5]], [4, 9], ["a", "b"])
    pd.testing.assert_frame_equal(read(frame.to_csv()), frame)
    assert read('"a" "b"\n"p" 1.5 2.5\n"q" 3.5 4.5\n').loc["q", "b"] == 4.5  # as R writes
    assert read(pd.DataFrame(np.eye(2)).to_csv()).to_numpy().tolist() == [[1, 0], [0, 1]]


def test_random_tables_round_trip_or_raise(read, rng):
    """What pandas writes, in many dialects."""
    dialects = [
        (",", "."),
        (";", ","),
        (";", "."),
        ("\t", "."),
        ("\t", ","),
        (" ", "."),
        (" ", ","),
    ]
    error_count = 0
    for (sep, decimal), header, trial in itertools.product(dialects, [True, False], range(12)):
        shape = rng.integers(3, 30), rng.integers(2, 6)
        values = rng.standard_normal(shape) * 10.0 ** rng.integers(-1, 5, shape[1])
        frame = pd.DataFrame(values.round(trial) if trial < 6 else values * 1e-20).add_prefix("x")
        if trial % 3 == 0:
            frame.insert(0, "name", rng.choice(["a b", "c;d", "e,f", 'g"', "h 1"], len(frame)))
        try:
            actual = read(frame.to_csv(sep=sep, decimal=decimal, header=header, index=False))
        except ValueError as error:
            error_count += 1
            assert "Give --" in str(error)
        else:
            assert actual.to_numpy(object).tolist() == frame.to_numpy(object).tolist()
    assert error_count <= 3


def test_read_npy(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(6, dtype=">i2").reshape(3, 2))
    assert sdp.read_table(path).to_numpy().tolist() == [[0, 1], [2, 3], [4, 5]]
    np.save(path, np.array([("007", 1.5)], [("node", "U3"), ("x", float)]))
    assert sdp.read_table(path).to_dict("list") == {"node": ["007"], "x": [1.5]}
    np.save(path, np.array([{}]))
    with pytest.raises(ValueError, match="pickled"):
        sdp.read_table(path)


@pytest.mark.parametrize("sep", [",", ";", "\t"])
@pytest.mark.parametrize("label", ["% fat", "%fat", "# of cases", "// x", "#1", "```"])
@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("header", [True, False])
def test_complete_row_with_comment_marker_is_data(read, sep, label, index, header):
    frame = pd.DataFrame({"item": ["sugar", "salt", "oil"], "x": [1.5, 2.5, 3.5]})
    frame.loc[index, "item"] = label
    actual = read(frame.to_csv(sep=sep, header=header, index=False))
    assert actual.to_numpy().tolist() == frame.to_numpy().tolist()


def test_tab_separated_rows_may_end_in_missing_values(read):
    np.testing.assert_array_equal(read("a\tb\n3\t\n4\t\n5\t1\n")["b"], [np.nan, np.nan, 1])


@pytest.mark.parametrize(
    ("last_cell", "expected"), [("007", ["1", "007"]), ("0.5", [1, 0.5]), ("(2)", [1, -2])]
)
def test_last_row_of_large_file_determines_column_type(read, last_cell, expected):
    """pandas infers a dtype for each chunk of rows."""
    table = read("a,b\n" + "1,0.5\n" * 300_000 + f"{last_cell},2\n")
    assert table["a"].iloc[[0, -1]].tolist() == expected


def test_result_is_writable(read):
    table = read("a,b,c,d\n1,0.5,(2),x\n2,1.5,3,y\n")
    table.iloc[0] = [5, 5.0, 5.0, "z"]
    assert table.iloc[0].tolist() == [5, 5, 5, "z"]


def test_read_xlsx(tmp_path):
    frame = pd.DataFrame({"code": ["007", "NA", "% fat"], "x": [0.1, np.nan, -1234.5], "n": 3})
    with pd.ExcelWriter(path := tmp_path / "table.XLSX", "openpyxl") as workbook:
        frame.to_excel(workbook, sheet_name="data", startrow=2, index=False)
        workbook.sheets["data"]["A1"] = "Survey"
        workbook.book.create_sheet("unused")
    pd.testing.assert_frame_equal(sdp.read_table(path), frame)
    with pd.ExcelWriter(path, "openpyxl") as workbook:
        frame.assign(n=[1, "#DIV/0!", 2]).to_excel(workbook, sheet_name="draft", index=False)
        frame.to_excel(workbook, sheet_name="final", index=False)
    pd.testing.assert_frame_equal(sdp.read_table(path, sheet="final"), frame)
    with pytest.raises(ValueError, match=r"draft, final.*--sheet"):
        sdp.read_table(path)
    with pytest.raises(ValueError, match="line 3, column 'n'"):
        sdp.read_table(path, sheet="draft")


@pytest.mark.parametrize("index", [None, ["a", "b"]])
def test_read_parquet(tmp_path, rng, index):
    frame = pd.DataFrame({"code": ["1", "7"], "x": rng.random(2), "n": [2**62, 1]}, index)
    frame.to_parquet(path := tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(sdp.read_table(path), frame, check_exact=True)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_content_must_match_extension(tmp_path, name):
    (tmp_path / name).write_text(CLEAN, "utf-8")
    with pytest.raises(ValueError, match=f"{name}: it is corrupt, or is not"):
        sdp.read_table(tmp_path / name)


@pytest.mark.parametrize("sep", [",", ";", "\t"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("missing_rows", [[0], [2], [1, 2, 5]])
def test_separator_only_rows_are_reported_or_kept(read, rng, sep, header, missing_rows):
    frame = pd.DataFrame(rng.standard_normal((6, 3)), columns=["a", "b", "c"])
    frame.loc[missing_rows] = np.nan
    content = frame.to_csv(sep=sep, header=header, index=False)
    with pytest.warns(UserWarning, match=f"line {missing_rows[0] + 1 + header} .*keep-empty-rows"):
        np.testing.assert_array_equal(read(content), frame.dropna())
    np.testing.assert_array_equal(read(content, keep_empty_rows=False), frame.dropna())
    np.testing.assert_array_equal(read(content, keep_empty_rows=True), frame)


def test_keep_empty_rows_ignores_rows_above_header(read):
    table = read("Survey,\n,\nx,y\n1.5,2\n,\n3,5\n", keep_empty_rows=True)
    np.testing.assert_array_equal(table, [[1.5, 2], [np.nan, np.nan], [3, 5]])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("% fat\n1.5\n2.5\n1.5\n", ["% fat"]),
        ("%fat\n1.5\n2.5\n1.5\n", ["%fat"]),
        ("% fat\nlow\nhigh\nlow\n", ["% fat"]),
        ("%fat\nlow\nhigh\nmedium\n", ["%fat"]),
        ("%fat,x\n1.5,2\n2.5,7\n1.5,3\n", ["%fat", "x"]),
        ("#x y\n1.5 2\n2.5 7\n1.5 3\n", ["x", "y"]),
        ("# first\n# second\nname\nlow\nhigh\nmedium\n", ["name"]),
    ],
)
def test_header_may_begin_with_comment_marker(read, content, names):
    table = read(content)
    assert (table.columns.tolist(), len(table)) == (names, 3)


def test_trailing_text_below_numbers_is_skipped_with_warning(read):
    with pytest.warns(UserWarning, match="End of file"):
        assert read("x,y\n1,2\n3,5\nEnd of file\n").shape == (2, 2)


@pytest.mark.parametrize("node_count", [50, 1000, 10**6])
def test_headerless_integer_pairs_need_no_option(read, rng, node_count):
    edges = rng.integers(node_count, size=(100, 2))
    np.testing.assert_array_equal(read("".join(f"{i},{j}\n" for i, j in edges)), edges)


@pytest.mark.parametrize("number_format", ["", ".2f", ".1f", "g", "#.3g"])
@pytest.mark.parametrize("row_count", [3, 20, 100])
def test_decimal_comma_column_is_never_split(read, rng, number_format, row_count):
    for _ in range(5):
        values = rng.uniform(0, 30, row_count).round(2)
        with pytest.raises(ValueError, match="decimal comma"):
            read("".join(f"{value:{number_format}}\n" for value in values).replace(".", ","))

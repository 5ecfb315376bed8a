import copy
import datetime
import json

import numpy as np
import pandas as pd
import pytest

from bayeskit.tables import read_table


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, file_encoding="utf-8", **options):
        (path := tmp_path / "data.csv").write_bytes(content.encode(file_encoding))
        return read_table(path, **options)

    return read_text


@pytest.fixture
def read_column(read_text):
    def read_column(values, **options):
        return read_text("t;y\n" + "".join(f"{value};1\n" for value in values), **options)["t"]

    return read_column


@pytest.fixture
def read_workbook(tmp_path):
    def read_workbook(sheets, **options):
        import openpyxl

        workbook = openpyxl.Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "data.xlsx")
        return read_table(tmp_path / "data.xlsx", **options)

    return read_workbook


DAYS = pd.to_datetime(["2019-01-15", "2019-05-03", "1999-09-30"])
MONTHS = pd.date_range("2018-11-01", periods=9, freq="MS")
TIMES = DAYS + pd.to_timedelta(["0:00:00", "12:30:00", "23:59:00"])
DATE_CASES = {
    **dict.fromkeys(["%d-%b-%y", "%d%b%Y", "%m/%d/%y", "%d.%m.%y", "%d/%m/%Y", "%Y.%m.%d"], DAYS),
    **dict.fromkeys(["%A, %B %d, %Y", "%d %B %Y", "%G-W%V-%u", "%Y年%m月%d日"], DAYS),
    **dict.fromkeys(["%b-%y", "%B %Y", "%m/%Y", "%m.%Y", "%YM%m", "%Y-%m", "%Y %b"], MONTHS),
    **dict.fromkeys(["%m/%d/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d%b%Y:%H:%M:%S"], TIMES),
    **dict.fromkeys(["%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M"], TIMES),
}


@pytest.mark.parametrize("date_format", DATE_CASES)
def test_dates_round_trip(date_format, read_column):
    expected = DATE_CASES[date_format]
    assert read_column(expected.strftime(date_format)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2010Q1", "NA", "2010-Q4", "Q2 2011"], ["2010-01-01", None, "2010-10-01", "2011-04-01"]),
        (["2019-W03", "2020-W01"], ["2019-01-14", "2019-12-30"]),
        (["Sept 1st, 2019", "MAY 22nd, 2019"], ["2019-09-01", "2019-05-22"]),
    ],
)
def test_periods_and_names(values, expected, read_column):
    assert read_column(values).tolist() == pd.to_datetime(expected).tolist()


def test_clock_times_are_durations(read_column):
    hours = read_column(["8:20", "12:15 AM", "1:30 pm", "26:00:36"]) / pd.Timedelta(hours=1)
    assert hours.tolist() == pytest.approx([8 + 1 / 3, 0.25, 13.5, 26.01])


@pytest.mark.parametrize(
    "values", [["1.2.10", "1.3.11"], ["2010-11", "2011-12"], ["1:10", "1:20"], ["10-14", "15-19"]]
)
def test_date_like_labels_stay_text(values, read_column):
    assert read_column(values).tolist() == values


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["15/01/19", "16/01/19"], "--date-format .*%d/%m/%y or %y/%m/%d"),
        (["Jan-14", "Jan-15", "Feb-03"], "a day or in a year"),
        (["01/15/55", "01/16/85"], "'01/15/55' .* either century"),
        (["59:30", "1:02:10"], "minutes:seconds"),
        (["2020-03-01T09:00Z", "2020-03-01T10:00"], "row 3, has no UTC offset"),
    ],
)
def test_ambiguous_dates_raise(values, message, read_column):
    with pytest.raises(ValueError, match=message):
        read_column(values)


def test_explicit_date_format(read_text):
    fitted = read_text("t,y\n20190115,1\n", date_formats={"t": "%Y%m%d"})
    new = read_text("t\n20190503\n", formats=fitted.attrs["formats"])
    assert [*fitted["t"], *new["t"]] == DAYS[:2].tolist()
    with pytest.raises(ValueError, match="'2019' in column 't', row 2, does not match"):
        read_text("t,y\n2019,1\n", date_formats={"t": "%d/%m/%y"})


def test_utc_offset_is_kept(read_column):
    times = read_column(["2020-03-01T09:00+09:00", "2020-03-02T09:00+09:00"])
    assert times.dt.hour.tolist() == [9, 9]
    assert times.iloc[0] == pd.Timestamp("2020-03-01T00:00Z")


def test_periods_as_labels(read_column):
    quarters = ["2010Q1", "2010Q2"]
    assert read_column(quarters, labels=["t"]).tolist() == quarters
    assert read_column(quarters, labels=["t"], quantities=["t"]).dt.month.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("fitted", "new", "expected"),
    [
        ("x;y\n1.296;13,06\n", "x\n1.500\n", 1500),
        ("x;y\n296;13,06\n", "x\n1.500\n", 1500),
        ("x;y\n1.296;13,06\n", "x\n1,5\n", 1.5),
        ("x,y\n1.296,13.06\n", "x\n1.500\n", 1.5),
        ("x,y\n1.296,13.06\n", "x\n1,500\n", 1500),
        ("x,y\n1.296,13.06\n", "x;z\n1.500;0,5\n", 1500),
        ("x,y\n1,2\n", 'x\n"01"\n', 1),
        ('x,y\n"00501",2\n', "x\n10001\n", "10001"),
        ('x,y\n"NA",1\n"US",2\n', "x\nNA\n", "NA"),
        ("x,y\n25/12/2023,1\n", "x\n01/02/2024\n", pd.Timestamp("2024-02-01")),
        ("x,y\n12/25/2023,1\n", "x\n01-02-24\n", pd.Timestamp("2024-01-02")),
    ],
)
def test_fitted_formats_apply_to_new_data(fitted, new, expected, read_text):
    formats = json.loads(json.dumps(read_text(fitted).attrs["formats"]))
    assert read_text(new, formats=formats)["x"].tolist() == [expected]


@pytest.mark.parametrize(
    ("content", "formats"),
    [
        ("x\n1.500\n", {"x": {}}),
        ("x,z\n1.500,2\n", {"x": {"decimal": ","}}),
        ('x,z\n1.500,"13,06"\n', None),
        ("x\tz\n1.500\t2\n950\t3\n", None),
    ],
)
def test_ambiguous_decimal_mark_needs_option(content, formats, read_text):
    with pytest.raises(ValueError, match="'1.500' in column 'x', row 2, .*--decimal"):
        read_text(content, formats=formats)
    assert read_text(content, formats=formats, decimal=",")["x"].iloc[0] == 1500


def test_formats_are_not_copied_per_column_access(read_text):
    attrs = read_text("x\n1\n").attrs
    assert copy.deepcopy(attrs)["formats"] is attrs["formats"]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1250", "Łódź Kraków Gdańsk"),
        ("cp1251", "Москва Казань Самара"),
        ("cp1252", "città perché così"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα"),
        ("koi8-r", "Москва Казань Самара"),
        ("gbk", "北京 上海 广州"),
        ("big5", "臺北 高雄 臺中"),
        ("euc-kr", "서울 부산 대구"),
        ("shift-jis", "東京 大阪 名古屋"),
        ("mac-roman", "Zürich Genève São"),
    ],
)
def test_legacy_encodings(encoding, labels, read_column):
    with pytest.warns(UnicodeWarning, match="--encoding"):
        assert read_column(labels.split(), file_encoding=encoding).tolist() == labels.split()


@pytest.mark.filterwarnings("error")
def test_explicit_encoding(read_column):
    assert read_column(["España"], file_encoding="cp1252", encoding="cp1252").tolist() == ["España"]
    for encoding in ("utf-8", "unknown", "hex"):
        with pytest.raises(ValueError, match=f"--encoding {encoding}"):
            read_column(["España"], file_encoding="cp1252", encoding=encoding)


def test_quoted_tokens_are_labels(read_text):
    frame = read_text('"g","zip","x"\n"NA","00501",1\nNA,"10001","NA"\n"Chad","10002",3\n')
    assert frame["g"].fillna("?").tolist() == ["NA", "?", "Chad"]
    assert frame["zip"].tolist() == ["00501", "10001", "10002"]
    assert frame["x"].isna().tolist() == [False, True, False]


def test_na_in_fully_quoted_file(read_text):
    frame = read_text('"code","sex","x"\n"NA","NA","1"\n"US","male","2"\n')
    assert frame.fillna("?").to_dict("list") == {
        "code": ["NA", "US"],
        "sex": ["?", "male"],
        "x": [1, 2],
    }


def test_quoted_thousands_in_comma_file(read_text):
    assert read_text('x,y\n"1,234",1\n950,2\n')["x"].tolist() == [1234, 950]


@pytest.mark.parametrize(
    "content",
    [
        '"x" "g"\n"1" 1.5 "a, b"\n"2" 2 "c"\n',
        '"x" "g"\n1,5 "a, b"\n2 "c"\n',
        '"x","g"\n"1",1.5,"a, b"\n"2",2,"c"\n',
        "x\tg\nfirst\t1.5\ta, b\nsecond\t2\tc\n",
        '   x   g\n 1.5   "a, b"\n   2   c\n',
        '# exported, by us\n#units: m; s; kg\n\nx,g\n1.5,"a, b"\n# redone, twice\n2,c\n# end\n',
        '# a note\n# x g\n1.5e+00 "a, b"\n2.0e+00 c\n',
        'x,g\n1.5,"a, b"\n2,c\n\nSource: census, 2019\n* provisional\n',
    ],
    ids=range(8),
)
@pytest.mark.parametrize("needed", [None, ["x", "g"]])
def test_r_tables_comments_and_footnotes(content, needed, read_text):
    assert read_text(content, needed=needed).to_dict("list") == {"x": [1.5, 2], "g": ["a, b", "c"]}


def test_single_text_column(read_text):
    assert read_text("full name\nAnn Lee\nBo Chen\n")["full name"].tolist() == [
        "Ann Lee",
        "Bo Chen",
    ]
    assert read_text("t\nJan 15, 2019\n", needed=["t"])["t"].tolist() == [DAYS[0]]


def test_long_label_is_not_footnote(read_text):
    assert len(read_text("g,x\na,1\nthe university of the north,\n")) == 2


def test_hash_values_are_not_comments(read_text):
    frame = read_text("#,x\n#ff0000,1\n#2,2\n")
    assert frame.to_dict("list") == {"#": ["#ff0000", "#2"], "x": [1, 2]}
    assert read_text("#,x\n1,5\n2,7\n").to_dict("list") == {"#": [1, 2], "x": [5, 7]}
    with pytest.raises(ValueError, match="row 3 .* comment or data"):
        read_text("g,x\na,1\n# b,2\n")


@pytest.mark.parametrize(
    ("footer", "row_number"),
    [
        (",{sum.x:.2f},{sum.y:.2f}", 22),
        ("All sites,,{sum.y:.1f}", 22),
        ("Total (all sites),1,2", 22),
        ("Total,1,2\n\nSource: survey", 22),
        ("Mean,{mean.x:.1f},{mean.y:.1f}\nSD,{sd.x:.1f},{sd.y:.1f}", 22),
        (",{mean.x:.4f},{mean.y:.4f}", 22),
        ("Subtotal,1,2" + "\nsite,3,4" * 8, 22),
    ],
)
def test_summary_rows_raise(footer, row_number, read_text, rng):
    frame = pd.DataFrame(rng.uniform(1, 9, (20, 2)).round(2), columns=["x", "y"])
    footer = footer.format(sum=frame.sum(), mean=frame.mean(), sd=frame.std())
    with pytest.raises(ValueError, match=f"row {row_number} looks like a row of"):
        read_text(frame.rename_axis("site").rename("s{}".format).to_csv() + footer)


def test_ordinary_rows_are_not_summaries(read_text, rng):
    frames = [
        pd.DataFrame({"a": [-1, 1, -1, 1, 0], "b": [-1, -1, 1, 1, 0]}),
        pd.DataFrame({"dose": [1, 2, 3, 6], "state": ["ND", "Max", "Total Recall", "SD"]}),
        *(pd.DataFrame(rng.poisson(0.7, (12, 2)), columns=["a", "b"]) for _ in range(30)),
    ]
    for frame in frames:
        assert np.array_equal(read_text(frame.to_csv(index=False)), frame)


def test_workbook_cell_types(read_workbook):
    rows = [
        ["time", "day", "zip", "code", "version", "x"],
        [datetime.time(8, 20), datetime.date(2019, 1, 15), "00501", "NA", "v1.0", 1.234],
        [datetime.time(0, 0), datetime.datetime(2019, 5, 3, 12, 30), 10001, "US", "v1", "0,5"],
    ]
    assert read_workbook({"data": rows}).to_dict("list") == {
        "time": [pd.Timedelta(minutes=500), pd.Timedelta(0)],
        "day": TIMES[:2].tolist(),
        "zip": ["00501", "10001"],
        "code": ["NA", "US"],
        "version": ["v1.0", "v1"],
        "x": [1.234, 0.5],
    }


def test_sheet_selection(read_workbook):
    codebook = [["name", "meaning"], ["x", "dose"], ["y", "response"]]
    sheets = {"codebook": codebook, "old": [["x", "y"], [1, 2]]}
    assert read_workbook(sheets, needed=["x", "y"])["x"].tolist() == [1]
    assert read_workbook(sheets)["x"].tolist() == [1]
    sheets["new"] = [["x", "y"], [3, 4]]
    assert read_workbook(sheets, sheet="new")["x"].tolist() == [3]
    for sheet, message in ((None, "--sheet"), ("nwe", "Did you mean 'new'")):
        with pytest.raises(ValueError, match=message):
            read_workbook(sheets, sheet=sheet)


def test_levels(read_column):
    column = read_column(["high", "NA", "", "low"], levels={"t": ["NA", "low", "mid", "high"]})
    assert column.cat.ordered and column.cat.codes.tolist() == [3, 0, -1, 1]
    assert read_column(["1.0", "3"], levels={"t": [3, 2, 1]}).cat.codes.tolist() == [2, 0]
    with pytest.raises(ValueError, match="'Low' in column 't', row 2, is not in the levels"):
        read_column(["Low"], levels={"t": ["low", "high"]})


@pytest.mark.parametrize("value", ["3", "red"])
def test_last_row_with_footnote_label_is_data(value, read_text):
    frame = read_text(f"g,x\na,{value}\nb,{value}\nNote: late,{value}\nSource: census, 2019\n")
    assert frame["g"].tolist() == ["a", "b", "Note: late"]


def test_footnote_prefix_in_its_own_cell(read_text):
    assert read_text("g,x\na,1\nb,2\nSource:,census\n")["x"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "content", ["g, x\na, 1\nb, 2\nSource: census, 2019\n", "g,x\na,1\nb,2\nNote:,3\n"]
)
def test_ambiguous_footnote_raises(content, read_text):
    with pytest.raises(ValueError, match="row 4 .* a footnote or data"):
        read_text(content)

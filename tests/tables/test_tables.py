import contextlib
import csv
import io

import pandas as pd
import pytest

from bayeskit._internal.atomic_write import open_atomically
from bayeskit.design import Design, Formula
from bayeskit.tables import read_table, write_csv

EXPECTED = {
    "day": list(pd.to_datetime(["2021-03-01", "2021-03-14", "2021-04-02"])),
    "body mass": [1234.5, -0.25, 17.0],
    "town": ["Zürich", "None", "Genève"],
}
PLAIN = """day,body mass,town
2021-03-01,1234.5,Zürich
2021-03-14,-0.25,None
2021-04-02,17,Genève
"""
GERMAN = """day;body mass;town
01.03.2021;1.234,5;Zürich
14.03.2021;-0,25;None
02.04.2021;17;Genève
"""


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        GERMAN,
        GERMAN.encode("cp1252"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",\n") + ",,,\n",
        PLAIN.replace("1234.5", '"1,234.5"'),
        PLAIN.replace(",Zürich", ', "Zürich"'),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("None", "None,,"),
        "Survey of 2021\n\n" + PLAIN,
        "sep=;\n" + GERMAN,
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())),
        f"```csv\n{PLAIN}```\n",
        f"The data:\n\n```\n{GERMAN}```",
        PLAIN.replace("town\n", "town\n,kg,\n"),
        PLAIN.replace("town\n", "town\n,-,\n"),
        GERMAN.replace("town\n", "town\ndd.mm.yyyy;[kg/m²];-\n"),
        "".join(f"| {line} |\n" for line in PLAIN.replace(",", " | ").splitlines()).replace(
            "town |\n", "town |\n|---|--:|:---|\n"
        ),
    ],
    ids=range(21),
)
@pytest.mark.filterwarnings("ignore::UnicodeWarning")
def test_text_dialects(content, read_text):
    assert read_text(content).to_dict("list") == EXPECTED


def test_parquet_and_workbook(tmp_path):
    frame = pd.DataFrame(EXPECTED)
    frame.set_index("day").to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["Collected in spring"]}).to_excel(book, sheet_name="a", index=False)
        frame.to_excel(book, sheet_name="b", index=False, startrow=2, startcol=1)
    assert read_table(tmp_path / "data.parquet").to_dict("list") == EXPECTED
    assert read_table(tmp_path / "data.XLSX").to_dict("list") == EXPECTED


def test_ambiguous_sheets_raise(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"x": [1], "y": [2]}).to_excel(book, sheet_name="old", index=False)
        pd.DataFrame({"x": [3], "z": [4]}).to_excel(book, sheet_name="new", index=False)
    assert read_table(tmp_path / "data.xlsx", needed=["x", "z"])["x"].tolist() == [3]
    with pytest.raises(ValueError, match="could each be the data"):
        read_table(tmp_path / "data.xlsx", needed=["x"])


def test_float_round_trip(read_text, rng):
    frame = pd.DataFrame(rng.normal(size=(50, 2)) * [1, 1e-30], columns=["a", "b"])
    assert (read_text(frame.to_csv(index=False)).to_numpy() == frame.to_numpy()).all()


def test_decimal_mark_from_other_columns(read_text):
    assert read_text("a;b\n1.200;0,5\n3.500;1,25\n")["a"].tolist() == [1200, 3500]
    assert read_text("a;b\n1.200;0.5\n3.500;1.25\n")["a"].tolist() == [1.2, 3.5]


def test_quoted_thousands(read_text):
    assert read_text('a,b\n"1,200",0.5\n"3,500",1.25\n')["a"].tolist() == [1200, 3500]


@pytest.mark.parametrize(
    ("cell", "last", "value"),
    [("0,5", "1.200", 1200), ("7", "1.200,5", 1200.5), ("7", "0,25", 0.25)],
)
def test_decimal_mark_beyond_sample(cell, last, value, read_text):
    assert read_text("a;b\n" + f"{cell};1\n" * 200 + f"{last};1\n")["a"].iloc[-1] == value


def test_header_only(read_text):
    assert read_text("a;b\n").to_dict("list") == {"a": [], "b": []}


def test_infinity_with_decimal_comma(read_text):
    assert read_text("a;b\n0,5;1\n-Inf;2\n")["a"].tolist() == [0.5, float("-inf")]


@pytest.mark.parametrize(
    "first", ["m,,", "m,NA,-", ",kg,3", ",<0.5,ND", ",(0.25),", "a,kg,kg", "```,1,2"]
)
def test_first_data_row_kept(first, read_text):
    frame = read_text(f"g,x,y\n{first}\nf,1,2\nm,3,4\nf,5,6\n", needed=["g"])
    assert frame.index.tolist() == [2, 3, 4, 5]


def test_sign_labels_kept(read_text):
    assert read_text("a,b\n-,-\n+,+\n")["a"].tolist() == ["-", "+"]


def test_first_label_is_not_unit(read_text):
    assert read_text("g\nm\n1\n2\n", text=["g"])["g"].tolist() == ["m", "1", "2"]


def test_workbook_units_row(tmp_path):
    pd.DataFrame({"x": ["mg/L", 1.5, 2], "y": ["score", 3, 4]}).to_excel(tmp_path / "data.xlsx")
    assert read_table(tmp_path / "data.xlsx").to_dict() == {"x": {3: 1.5, 4: 2}, "y": {3: 3, 4: 4}}


def test_long_identifiers(read_text):
    assert read_text("id,x\n90071992547409921,1\n90071992547409922,2\n")["id"].nunique() == 2


@pytest.mark.parametrize("separator", ",;")
def test_label_columns_stay_distinct(separator, read_text):
    content = "a,b,c\n1.1,01,2\n1.10,1,10\n1.25,2,2.0\n".replace(",", separator)
    assert read_text(content, labels=["a", "b", "c"]).to_dict("list") == {
        "a": ["1.1", "1.10", "1.25"],
        "b": ["01", "1", "2"],
        "c": [2, 10, 2],
    }


def test_labels_skip_decimal_detection(read_text):
    assert read_text("g;y\n1.200;1\n3.500;2\n", labels=["g"])["g"].tolist() == ["1.200", "3.500"]


def test_column_name_case(read_text):
    assert list(read_text("Age,X,x\n1,2,3\n", needed=["age", "x"])) == ["age", "X", "x"]
    with pytest.raises(ValueError, match="'Age' and 'AGE' differ only in letter case"):
        read_text("Age,AGE\n1,2\n", needed=["age"])


def test_row_numbers(read_text):
    frame = read_text('Title\nx,g,z\n1,"a\nb",1\n\n2,"c, ""d"""\n3,"e, ",3\n')
    assert frame["g"].to_dict() == {3: "a\nb", 5: 'c, "d"', 6: "e,"}
    assert frame["z"].isna().tolist() == [False, True, False]


def test_invalid_cell_row_number(read_text):
    frame = read_text("Title\n\nx;y\n1,5;1\n2,5;2\nunknown;3\n4,5;4\n")
    with pytest.raises(ValueError, match="'unknown' in row 6"):
        Design.learn(Formula.parse("y ~ x"), frame)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("d,y\n01/02/2024,1\n03/04/2024,2\n", "'01/02/2024' in column 'd', row 2, .* month first"),
        ("x;y\n1.200;1\n3.500;2\n", "'1.200' in column 'x', row 2, .* thousands"),
        ("x,y\n1,2\n1,5,2\n3,4\n5,6\n", "no column name in row 3"),
        ("g,y\na,1\nb,2\nTotal,3\n", "row 4 looks like a row of totals"),
        ("1,2\n3,4\n", "names should be"),
        ('x,g\n1,a\n2,"b\n3,c\n4,d\n', "quote in row 3 is never closed"),
        ('g,x\na,1\n"b,2\nc,3\nd,4\n', "quote in row 3 is never closed"),
        ("x,y\n" + "1,2\n" * 5000 + "1,5,2\n", "no column name in row 5002"),
        ("```\nx,y\n1,2\n```\n3,4\n", "more after the Markdown fence that closes in row 4"),
        ("x,y\nunknown,lost\n1,2\n3,4\n", "row 2 has 'unknown' above .* 'x'.* row of units"),
        ("g,y\nname,kg\na,2\nb,4\n", "row 2 has 'kg' above .* 'y'.* row of units"),
        ("", "empty"),
        (bytes(range(256)) * 9, "not a text"),
    ],
    ids=range(13),
)
def test_invalid_file_messages(content, message, read_text):
    with pytest.raises(ValueError, match=message):
        read_text(content)


def test_unneeded_ambiguous_column(read_text):
    assert read_text("d,y\n01/02/2024,1\n03/04/2024,2\n", needed=["y"])["y"].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_wrong_suffix_raises(name, read_text):
    with pytest.raises(ValueError, match="Can't read"):
        read_text(PLAIN, name)


def test_csv_formula_escaping():
    frame = pd.DataFrame(
        {"=a": [-1.5, 2.0], "b": pd.Categorical(["@x", "a;=b"])},
        index=pd.Index(["+m", " -n"], name="model"),
    )
    write_csv(frame, out := io.StringIO())
    rows = list(csv.reader(out.getvalue().splitlines()))
    assert rows == [["model", "'=a", "b"], ["'+m", "-1.5", "'@x"], ["' -n", "2.0", "a;=b"]]
    assert '"a;=b"' in out.getvalue()


def test_interrupted_write(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.csv", "old")]


@pytest.mark.filterwarnings("error")
def test_fuzzed_file(read_text, rng):
    pieces, tables = [*',;\t"\n\r.0- \0\\', "", "1e999", "\n\n", "day", "9999-99-99"], 0
    for trial in range(150):
        text = list((PLAIN, GERMAN, "x\n1\n")[trial % 3])
        for position in rng.integers(len(text), size=3):
            text[position] = pieces[rng.integers(len(pieces))]
        with contextlib.suppress(ValueError):
            tables += isinstance(read_text("".join(text)), pd.DataFrame)
    assert tables > 50

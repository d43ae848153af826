"""A table saved in another way gives the clean table, or a message that names the cause."""

import gzip
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput
from mlpserve.tables import ReadOptions, Source, read_table

CLEAN = "site,speed,power\nNorth,1.5,3\nSüd,2.25,4\nNorth,10.5,9\n"
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def run(content, expected=(), **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options), expected)

    return run


def assert_clean(table):
    assert table.names == ["site", "speed", "power"]
    sites = table.read_levels("site")
    assert [sites[row] for row in range(len(sites))] == ["North", "Süd", "North"]
    assert table.numbers("speed").tolist() == [1.5, 2.25, 10.5]
    assert table.numbers("power").tolist() == [3, 4, 9]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'site,speed,power\nNorth,"1,5",3\nSüd,"2,25",4\nNorth,"10,5",9\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": ' site    speed  power\n North   1.5    3 \n "Süd"\t2.25   4\n North   10.5   9\n',
    "one tab": "site   speed\tpower\nNorth  1.5  \t3\nSüd    2.25 \t4\nNorth  10.5\t9\n",
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": '"site", "speed", "power"\n' + BODY.replace(",", ", "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Wind farm, March\n\n" + CLEAN,
    "padded title": "Wind farm,,\nExported,2024-01-31,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "Place,Readings,\n" + CLEAN,
    "units": "site,speed,power\n,m/s,(kW)\n" + BODY,
    "empty rows": CLEAN.replace("\nSüd", "\n\n,,\n  \nSüd") + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after data only": "site,speed,power\n" + BODY.replace("\n", ",\n"),
    "totals": CLEAN + "Total,14.25,16\n",
    "statistics": CLEAN + "Sum,14.25,16\nAverage,4.75,5.33\nMax,10.5,9\n",
    "totals on top": CLEAN.replace("North", "Total,14.25,16\nNorth", 1),
    "footnote": CLEAN + "\nSource: the mast\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "JSON Lines": pl.read_csv(CLEAN.encode()).write_ndjson(),
    "JSON": pl.read_csv(CLEAN.encode()).write_json(),
}


@pytest.mark.parametrize("expected", [(), ["POWER"]])
@pytest.mark.parametrize("way", SAVED)
def test_saved_another_way(read, way, expected):
    assert_clean(read(SAVED[way], expected))


def test_frames_and_parquet(tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(path := tmp_path / "odd [name]*.data")
    for source in (
        path,
        frame,
        frame.lazy(),
        frame.to_pandas(),
        frame.to_pandas().set_index("site"),
    ):
        assert_clean(read_table(source))


def test_pandas_missing_and_mixed_values():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int64"), 7: [1.5, "2.5"], "t": ["a", None]})
    table = read_table(frame)
    np.testing.assert_array_equal(table.numbers("n"), [1, np.nan])
    assert table.numbers("7").tolist() == [1.5, 2.5]
    assert table.read_levels("t")[1] is None


def test_workbook(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "Readings")
        sheet.write_row(2, 1, ["at", "code", "tiny", "x"])
        for row, x in enumerate([1.125, "broken", 3.125], 3):
            dates = book.add_format({"num_format": "dd/mm/yyyy"})
            sheet.write_datetime(row, 1, datetime(2020, 3, row, 6), dates)
            sheet.write_row(row, 2, ["007", 1.23456789012e-7 * row, x])
    table = read_table(path, ReadOptions(sheet="data"))
    assert table.frame["code"].to_list() == ["007"] * 3
    assert table.numbers("tiny") == pytest.approx(
        1.23456789012e-7 * np.arange(3, 6), rel=1e-14, abs=0
    )
    assert (
        table.read_times("at").array[0]
        == (datetime(2020, 3, 3, 6) - datetime(1970, 1, 1)).total_seconds()
    )
    with pytest.raises(InvalidInput, match=r'row 5, column "x": "broken" is not a number'):
        table.numbers("x")
    with pytest.raises(InvalidInput, match=r'"Notes" is empty; --sheet'):
        read_table(path)
    with pytest.raises(InvalidInput, match='only "Notes", "Data"'):
        read_table(path, ReadOptions(sheet="x"))


def test_a_workbooks_real_numbers_ignore_the_decimal_option(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        book.add_worksheet("More")
        for at, row in enumerate([["real", "text"], [2.693, "2.693"], [1.5, "1,5"]], 1):
            sheet.write_row(at, 1, row)
    table = read_table(path, ReadOptions(decimal=","))
    assert [table.numbers(name).tolist() for name in table.names] == [[2.693, 1.5], [2693, 1.5]]
    with pytest.raises(InvalidInput, match='--sheet "More"'):
        table.require("absent")


def test_a_workbooks_errors_and_real_numbers_among_text(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["mixed", "ratio"], [1.234, 1], ["2,5", 2], [3, 3], [4, 4]], 1):
            sheet.write_row(at, 1, row)
        sheet.write_formula(3, 2, "=NA()", None, "#N/A")
        sheet.write_formula(4, 2, "=1/0", None, "#DIV/0!")
    table = read_table(path)
    assert table.numbers("mixed").tolist() == [1.234, 2.5, 3, 4]
    with pytest.raises(InvalidInput, match=r'row 5, column "ratio": "#DIV/0!" is not a number;'):
        table.numbers("ratio")


def test_a_workbooks_real_numbers_say_nothing_of_its_text(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["date", "text"], [45322.5, "1,234"], [45323, "2,345"]]):
            sheet.write_row(at, 0, row)
    table = read_table(path)
    assert table.read_times("date").array[0] == 1706702400
    with pytest.raises(InvalidInput, match="--decimal"):
        table.numbers("text")


def test_hidden_sheets_are_passed_over_and_merged_cells_filled(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        old, sheet = book.add_worksheet("Old"), book.add_worksheet("Now")
        old.write_column(0, 0, ["x", 1, 2])
        sheet.activate()
        old.hide()
        sheet.merge_range(1, 2, 1, 4, "A title")
        sheet.write_row(2, 2, ["site", "speed", "power"])
        sheet.merge_range(3, 2, 4, 2, "North")
        sheet.write(5, 2, "South")
        sheet.write_column(3, 3, [1, 2])
        sheet.write_column(3, 4, [3, 4])
        sheet.merge_range(5, 3, 5, 4, 0.125)
    table = read_table(path)
    assert table.frame["site"].to_list() == ["North", "North", "South"]
    assert [table.numbers(name)[2] for name in ("speed", "power")] == [0.125, 0.125]
    assert read_table(path, ReadOptions(sheet="old")).names == ["x"]


def test_wide_decimals_in_parquet(tmp_path):
    wide = pa.array([Decimal("1.25"), None], pa.decimal256(50, 2))
    pq.write_table(pa.table({"x": wide}), path := tmp_path / "t.parquet")
    np.testing.assert_array_equal(read_table(path).numbers("x"), [1.25, np.nan])
    pq.write_table(pa.table({"x": pa.StructArray.from_arrays([wide], ["a"])}), path)
    with pytest.raises(InvalidInput, match='"x" has 256-bit decimals inside'):
        read_table(path)


def test_a_fault_in_a_folder_names_its_file(tmp_path):
    for name, cell in {"a": "1", "b": "oops"}.items():
        (tmp_path / f"{name}.csv").write_text(f"x,y\n1,2\n{cell},3\n4,5\n")
    with pytest.raises(InvalidInput, match=r'b\.csv, line 3, column "x": "oops"'):
        read_table(tmp_path).numbers("x")


def test_parquet_times_with_half_an_hour_of_offset(tmp_path):
    pd.DataFrame({"at": pd.to_datetime(["1970-01-01T06:00+05:30"])}).to_parquet(tmp_path / "t.pq")
    found = read_table(tmp_path / "t.pq").read_times("at")
    assert (found.array[0], found.utc[0]) == (6 * 3600, 1800)


@pytest.mark.parametrize("header", ["", "wind speed;power\n"])
def test_decimal_commas_are_not_taken_for_separators(read, header):
    table = read(header + "12,8;1 152,6\n23,76;2 138,16\n3,6;373,44\n" * 9)
    assert [table.numbers(name)[0] for name in table.names] == [12.8, 1152.6]


def test_json_lines_with_something_else_on_top(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('// exported\n{"a": 1}\n')
    with pytest.raises(InvalidInput, match="line 1: it is not a JSON object"):
        read_table(path)


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (BODY, ["c1", "c2", "c3"], 3),
        ("Title\n" + BODY, ["c1", "c2", "c3"], 3),
        ("North,?,\n" + BODY, ["c1", "c2", "c3"], 4),
        ("M,abc,1.5,2.5\nF,1,2,3\nM,4,5,6\nF,1,2,4\n", ["c1", "c2", "c3", "c4"], 4),
        ("1.5\n2\n", ["c1"], 2),
        ("x\n1.5\n", ["x"], 1),
        (",x\n0,1.5\n1,2.5\n", ["c1", "x"], 2),
        ("x,x,\n1,2,3\n", ["x", "x_2", "c3"], 1),
        ("0,1,2\n1.5,2,3\n", ["0", "1", "2"], 1),
        (
            "land,2019,2020,2021,gdp\nA,5,2,3,4\nB,9,1,1,3\n",
            ["land", "2019", "2020", "2021", "gdp"],
            2,
        ),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n"3" 9 9\n', ["c1", "x", "y"], 3),
        ("a,b\nx,y\nz,w\n", ["a", "b"], 2),
        ("Report,Wind\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("Exported,2024\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("m,s\n1,2\n3,4\n", ["m", "s"], 2),
        ("x,y\n1,2\nabc,def\n3,4\n5,6\n", ["x", "y"], 4),
        ("x,y,z\n,,1\n1,2,3\n4,5,6\n", ["x", "y", "z"], 3),
        ('" wind\nspeed ",y\n1,2\n', ["wind speed", "y"], 1),
        ("firm,y\nShell,9\nBP,7\nEni,5\nTotal,6\n", ["firm", "y"], 4),
        ("grade,x,y\nGood,1,9\nPoor,2,7\nFair,7,5\nAverage,6,2\n", ["grade", "x", "y"], 4),
        ("In,,Out,,Result\nt,p,t,p,y\n1,2,3,4,5\n", ["In t", "In p", "Out t", "Out p", "y"], 1),
        (
            "id,In,,Out,,y\n,v,p,v,p,\n" + "7,1,2,3,4,5\n" * 3,
            ["id", "In v", "In p", "Out v", "Out p", "y"],
            3,
        ),
        ("A,A,B,B\nlo,hi,lo,hi\n" + "1,2,3,4\n" * 3, ["A lo", "A hi", "B lo", "B hi"], 3),
        ("place\tpoint\ty\nOslo S\t1.5 2.5\t3\nBodø\t3.5 4.5\t4\n", ["place", "point", "y"], 2),
        ("kind,y\nTotal,1\nPart,2\nTotal,3\n", ["kind", "y"], 3),
        ("kind,y\nAverage,1\n" + "Good,2\n" * 50 + "Average,3\n", ["kind", "y"], 52),
        ('n,note,x,y\n1,"a, b, c\nd, e",2,3\n2,d,4,5\n', ["n", "note", "x", "y"], 2),
        ('n,note\n1,"a\nb, c"\n2,d\n', ["n", "note"], 2),
    ],
)
def test_header(read, content, names, rows):
    table = read(content)
    assert (table.names, len(table)) == (names, rows)


def test_a_known_name_tells_a_header_from_a_title(read):
    content = "x,y\nabc,def\n1,2\n3,4\n5,6\n"
    assert (read(content, ["y"]).names, len(read(content, ["y"]))) == (["x", "y"], 4)
    assert read(content, ["def"]).notes == ('Skipped 1 line above the table, starting "x y".',)


def test_options_override_guesses(read):
    assert read("5,7\n1,2\n", header=True).names == ["5", "7"]
    assert len(read("a,b\nx,y\n", header=False)) == 2
    assert read("p,q\n1,2\nx,y\n3,4\n", skip_lines=2).names == ["x", "y"]
    assert read("a:b\n1:2\n", separator=":").names == ["a", "b"]
    assert read("Łódź,y\n1,2\n".encode("cp1250"), encoding="cp1250").names[0] == "Łódź"


def test_one_column_with_spaces_and_commas(read):
    assert read("Wind speed\n1,5\n2,25\n", ["wind speed"]).numbers("Wind speed").tolist() == [
        1.5,
        2.25,
    ]
    assert read("Wind speed\n1.5\n2\n").names == ["Wind speed"]


@pytest.mark.parametrize("text", ["°C", "€", "\u2212", "ß"])
def test_short_utf8_is_not_taken_for_cp1252(read, text):
    assert read(f"{text},y\n1,2\n").names[0] == text


def test_cp1252_after_a_long_plain_start(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b"a,b\n" + b"x,1\n" * 50_000 + b"caf\xe9,2\n")
    *_, last = Source(path).pieces(size=1000)
    assert last.read().frame["a"][-1] == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: it is empty"),
        ("x,y\n", "has no rows of data"),
        (CLEAN + "West,1\nEast,2,3\n", "line 5: the row has 2 of the table's 3 cells"),
        (CLEAN + "West,1,5,3\n", "line 5: the row has 4 cells for 3 columns"),
        (CLEAN + CLEAN, "line 5: the header is repeated"),
        (CLEAN + '"West,1,2\nEast,2,3\n', "line 5: a quote is opened and never closed"),
        (CLEAN + '",1,2\nEast,2,3\n",4,5\n', "line 5: a quote joins 3 lines into one row"),
        (CLEAN + '",$1,2e1\n\nEast,$2,3\n\n",$4,5\n', "line 5: a quote joins 5 lines"),
        (CLEAN.encode() + b"\x81\xff,1,2\n", "is not utf_8 text; --encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
        (b"PAR1junk", "cannot be read as Parquet"),
        (b"PK\x03\x04junk", "cannot be read as a workbook"),
        (bytes(500), "not a table in a known format"),
        ('{"a": 1}\n\n{"a": \n', "line 3: it is not a JSON object"),
        (",".join(["1"] * 2001), "2,001 columns; the limit is 2,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


def test_absent_file(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*No such file"):
        read_table(tmp_path / "absent.csv")


def test_broken_rows_can_be_left_out_or_padded(read):
    content = CLEAN + "West,1\n"
    table = read(content, damaged="missing")
    assert_clean(table)
    assert table.notes == ("Left out 1 broken row: line 5.",)
    assert np.isnan(read(content, short_rows="pad").numbers("power")[3])


def test_lines_are_counted_through_titles_gaps_and_line_breaks(read):
    table = read('Title\n\nnote,x\n"two\nlines",1\n\n5" disk,2\nplain,oops\nlast,3\n')
    assert table.frame["note"][:2].to_list() == ["two\nlines", '5" disk']
    with pytest.raises(InvalidInput, match='line 8, column "x": "oops" is not a number'):
        table.numbers("x")


def test_columns_are_found_in_any_case_but_never_guessed(read):
    table = read(" Speed ,T,t,x,x\n1,2,3,4,5\n")
    assert table.find(["speed", "t", "T", "absent"]) == {"speed": "Speed", "t": "t", "T": "T"}
    with pytest.raises(InvalidInput, match='no column "sped"; did you mean "Speed"'):
        table.require("sped")
    with pytest.raises(InvalidInput, match=r'no column "price"$'):
        table.require("price")
    with pytest.raises(InvalidInput, match='columns 4 and 5 are both named "x"'):
        table.require("x")
    assert table.find(["x", "x_2"]) == {"x": "x", "x_2": "x_2"}


@given(
    st.lists(st.text('ab,"\n é', min_size=1, max_size=6), min_size=1, max_size=8),
    st.integers(1, 99),
)
def test_pieces_of_any_size_give_the_same_rows(tmp_path_factory, notes, size):
    frame = pl.DataFrame({"note": notes * 400}).with_row_index("n").cast(pl.String)
    frame.write_csv(path := tmp_path_factory.getbasetemp() / "pieces.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mlpserve.tables.formats.delimited._SHORT_BLOCK", 0)
        pieces = Source(path, ReadOptions(separator=","), ["n"]).pieces(size * 20 + 500)
        assert pl.concat(piece.read().frame for piece in pieces).equals(frame)

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_common.errors import InputError
from ranwatt_common.tables import reader as tables
from ranwatt_common.tables.reader import as_text, read_table
from tests.memory import peak_memory


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, **({"required": ("time_s", "rate")} | options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time_s,rate\n0.5,1200\n1.25,7\n",
        "\ufefftime_s,rate\r\n0.5,1200\r\n1.25,7",
        "time_s,rate\r0.5,1200\r1.25,7\r",
        "time_s;rate\n0,5;1200\n1,25;7\n",
        "time_s;rate\n0,500;1200\n1,250;7\n",
        'time_s,rate\n"0,5",1200\n"1,25",7\n',
        "time_s\trate\n0.5\t1.2E+03\n1.25\t7.0\n",
        "Time (s), RATE \n0.5, 1200\n1.25, 7\n",
        'Rates, by time; a "title\n\ntime_s,rate\n\n0.5,1200\n  \n,\n1.25,7\n,\n',
        "sep=;\nrate;time_s\n1200;0.5\n7;1.25\n",
        ",time_s,,note,note,rate,\n0,0.5,,a,b,1200,\n1,1.25,,#REF!,,7,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    table = read(text)
    assert table.numbers("time_s").tolist() == [0.5, 1.25]
    assert table.numbers("rate").tolist() == [1200, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\ntime_s,rate\n\n1,2\n3,4 Mb\n", "row 5, column rate: '4 Mb' is not a plain number"),
        ("time_s,rate\n1,\n", "row 2, column rate: the number is missing"),
        ("time_s,rate\n1,inf\n", "row 2, column rate: 'inf' is not a finite"),
        ('time_s,rate\n1,"1,200"\n', "row 2, column rate: '1,200' could be a fraction or thousands"),
        ("time_s;rate\n0,5;1.200\n", "row 2, column rate: '1.200' could be a fraction or thousands"),
        ("time_s,rate\n0,5,1200\n", "row 2: 3 cells under a header of 2"),
        ("time_s,rate\n1,2\n3", "row 3: 1 cells"),
        ('time_s,rate,note\n1,2,"open\n3,4,x\n', "row 2: a quote is never closed"),
        ("time_s,rate,Rate\n1,2,3\n", "2 columns named rate"),
        ("time_s,speed\n1,2\n", "no header row that names rate .*time_s, speed"),
        ("", "is empty"),
        ("time_s,rate\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_refused_by_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text).numbers("rate")


def test_missing_is_not_zero(read):
    rates = read("time_s,rate\n1,\n2,n/a\n3,NaN\n4,0\n").numbers("rate", missing=True)
    np.testing.assert_array_equal(rates, [np.nan, np.nan, np.nan, 0])


def test_a_header_may_need_one_of_several_columns(read):
    assert read("a title\nul,x\n1,2\n", required=(), any_of=("dl", "ul")).columns == ("ul", "x")


def test_rows_keep_their_numbers_across_chunks(read):
    table = read("time_s,rate\n" + "".join(f"{i},{i}\n" for i in range(10_000)))
    with pytest.raises(InputError, match="row 9002, column rate: '9000' is not below 9000"):
        table.require(table.numbers("rate") < 9000, "rate", "below 9000")


def test_a_file_past_the_limit_is_refused(read):
    with pytest.raises(InputError, match="larger than the limit"):
        read("time_s,rate\n1,2\n", max_bytes=10)


@given(st.text("=+-@' a1,;\"é", max_size=6).map(str.strip))
def test_text_is_never_a_formula_and_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["n", "name"], [1, as_text(text)]])
    assert not as_text(text).startswith(tuple("=+-@"))
    assert read_table(path, ["name"]).texts("name") == [text]


def test_a_cell_may_be_longer_than_the_csv_module_s_default(tmp_path):
    marks = " ".join(["0.123456789"] * 20_000)
    (tmp_path / "t.csv").write_text(f"time_s,marks\n1,{marks}\n")
    assert read_table(tmp_path / "t.csv", ["time_s"]).texts("marks") == [marks]


@pytest.mark.parametrize("options", [{}, {"key": "time_s", "latest": 5}])
@pytest.mark.parametrize("start", ["", "time_s,rate\n1,2\n"], ids=["header", "row"])
def test_a_line_without_end_is_refused_before_it_fills_the_memory(tmp_path, start, options):
    with (tmp_path / "t.csv").open("w") as file:
        file.write(start)
        file.truncate(100 * 2**20)
    with pytest.raises(InputError, match="has a line of over"), peak_memory() as peak:
        read_table(tmp_path / "t.csv", ["time_s"], **options)
    assert peak.bytes < 50 * 2**20


def test_a_decimal_comma_in_earlier_rows_settles_the_last_ones(tmp_path):
    (tmp_path / "t.csv").write_text("time_s;rate\n" + "0,5;1\n" * 8192 + "1,250;1\n")
    parts = tables.read_parts(tmp_path / "t.csv", ["time_s"])
    assert [time_s for part in parts for time_s in part.numbers("time_s")] == [0.5] * 8192 + [1.25]

import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report
from ranwatt_common.tables.report_csv import read_cell, read_reports, write_reports
from tests.common import strategies

HEADER = "cell_id,sequence,dl_arrivals_bps,ul_arrivals_bps,power_w,dl_arrivals_admitted_only\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "export.csv"
    return lambda text: path.write_text(text, encoding="utf-8") and path


@given(
    st.sampled_from(["cell", "=cmd|' /c'!A1", "-1", 'a;"b",é']),
    st.lists(strategies.reports, min_size=1, max_size=3),
)
def test_reports_read_back_exactly(save, cell_id, reports):
    write_reports(text := io.StringIO(), cell_id, reports)
    assert read_reports(save(text.getvalue())) == {cell_id: reports}


def test_a_value_that_is_not_finite_is_written_as_unknown(save):
    write_reports(text := io.StringIO(), "cell", [Report(1, power_w=math.inf, uplink=Link(math.nan))])
    assert read_cell(save(text.getvalue())) == [Report(1)]


def test_a_spreadsheet_s_copy_gives_the_same(save):
    text = "Monday\n" + HEADER.replace(",", ";").upper() + "\na;1;2,5E+06;0;12,25;TRUE\n;;;;;\n"
    downlink = Link(arrivals_bps=2.5e6, arrivals_admitted_only=True)
    assert read_cell(save(text)) == [Report(1, None, downlink, Link(arrivals_bps=0), 12.25)]


def test_a_data_frame_s_copy_gives_the_same(save):
    downlink = Link(arrivals_admitted_only=True)
    assert read_cell(save(HEADER + "a,1.0,,,12.0,1.0")) == [Report(1, None, downlink, power_w=12)]


def test_cells_are_kept_apart(save):
    path = save(HEADER + "a,1,,,,\nb,7,,,,\na,2,,,,\n")
    assert read_reports(path, latest=1) == {"a": [Report(2)], "b": [Report(7)]}
    assert read_cell(path, "a") == [Report(1), Report(2)]
    with pytest.raises(InputError, match="holds several cells; name one of 'a', 'b'"):
        read_cell(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", "holds no reports"),
        ("a,1,0,0,12 W,0", "row 2, column power_w"),
        ("a,1.5,0,0,12,0", "row 2, column sequence"),
        ("a,1,0,0,12,maybe", "row 2, column dl_arrivals_admitted_only"),
        (",1,0,0,12,0", "row 2, column cell_id"),
    ],
)
def test_a_bad_cell_is_named(save, row, message):
    with pytest.raises(InputError, match=message):
        read_reports(save(HEADER + row))

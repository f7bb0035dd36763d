from datetime import datetime, timedelta

import numpy as np
import pytest

from ranwatt_common.errors import InputError
from ranwatt_sim.datasets.load import Load
from ranwatt_sim.datasets.load_csv import read_load

TIMES = [datetime(2025, 2, 1, 22) + timedelta(minutes=30 * n) for n in range(8)]  # Past midnight.
DL_BPS = [1.5e6, 0.25e6, 12e6, 0, 3e6, 2.5e6, 0.75e6, 8e6]
EPOCH = datetime(1970, 1, 1)


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        path = tmp_path / "load.csv"
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        return read_load(path, **options)

    return read


def plain(times=TIMES, rates=DL_BPS):
    return [f"{time},{bps}" for time, bps in zip(times, rates, strict=True)]


def assert_clean(load):
    assert load.bps[:, 0] == pytest.approx(DL_BPS)
    assert (load.period_ms, load.gaps_ms) == (1_800_000, 0)


@pytest.mark.parametrize(
    ("heading", "spell"),
    [
        ("time", str),
        ("Timestamp", lambda t: f"{t:%Y-%m-%dT%H:%M:%S}.000Z"),
        ("Time (UTC)", lambda t: f"{t:%Y/%m/%d %H:%M}"),
        ("Time", lambda t: f"{t:%d/%m/%Y %H:%M}"),
        ("Time", lambda t: f"{t.month}/{t.day}/{t:%y %I:%M:%S %p}"),
        ("Date", lambda t: f"{t:%d.%m.%Y %H:%M:%S} CET"),
        ("time", lambda t: f'"{t:%b %d, %Y @ %H:%M:%S}.000"'),
        ("time", lambda t: f"{t:%d-%b-%y %H:%M}".removesuffix(" 00:00")),
        ("time", lambda t: f"{t.hour}:{t:%M}"),
        ("Date,Time", lambda t: f"{t:%d/%m/%Y,%H:%M}"),
        ("time", lambda t: (t - EPOCH).total_seconds()),
        ("Time", lambda t: round(1e3 * (t - EPOCH).total_seconds())),
        ("time", lambda t: round(1e9 * (t - EPOCH).total_seconds())),
        ("time", lambda t: round((t - datetime(1899, 12, 30)) / timedelta(days=1), 6)),
        ("time_s", lambda t: (t - TIMES[0]).total_seconds()),
        ("Hours", lambda t: (t - TIMES[0]) / timedelta(hours=1)),
    ],
)
def test_times_in_any_usual_spelling(read, heading, spell):
    assert_clean(read(f"{heading},dl_bps", plain(map(spell, TIMES))))


@pytest.mark.parametrize(
    ("heading", "spell", "options"),
    [
        ("bit/s", str, {}),
        ("Traffic", str, {}),
        ("Downlink (Mbit/s)", lambda bps: bps / 1e6, {}),
        ("DL_MBPS", lambda bps: bps / 1e6, {}),
        ("dl kbit/s", lambda bps: bps / 1e3, {}),
        ("Download MB/s", lambda bps: bps / 8e6, {}),
        ("transmit_bytes_per_second", lambda bps: bps / 8, {}),
        ("Dl Bps", str, {"unit": "bit/s"}),
        ("Traffic", lambda bps: bps / 1e6, {"unit": "Mbit/s"}),
        ('"{cell=""a""}"', lambda bps: f"{bps / 1e6} Mb/s" if bps >= 1e6 else f"{bps / 1e3} kb/s", {}),
        ("dl", lambda bps: f"{bps / 8 / 1024} KiB/s", {}),
    ],
)
def test_rates_in_any_usual_unit(read, heading, spell, options):
    assert_clean(read(f"time,{heading}", plain(rates=map(spell, DL_BPS)), **options))


def test_a_spreadsheets_file_with_a_title_decimal_commas_and_the_newest_row_first(read):
    rows = [f"{t:%d/%m/%Y %H:%M};3;{bps / 2e7};{bps / 1e6}" for t, bps in zip(TIMES, DL_BPS, strict=True)]
    load = read("Site 7\n\nTime;UEs;UL Mbit/s;DL Mbit/s", [row.replace(".", ",") for row in reversed(rows)])
    assert_clean(load)
    assert load.bps[:, 1] == pytest.approx(np.array(DL_BPS) / 20)
    assert load.end_unix_ms[0] == 1000 * (TIMES[0] - EPOCH).total_seconds()


def test_named_columns_are_summed(read):
    rows = plain(rates=[f"{bps / 4},{3 * bps / 4}" for bps in DL_BPS])
    assert_clean(read("time,Cell A,Cell B", rows, dl_columns=["Cell A", "Cell B"]))
    with pytest.raises(InputError, match=r"'Cell A', 'Cell B'.*--dl-column"):
        read("time,Cell A,Cell B", rows)


def test_missing_rows_and_empty_cells_are_gaps_and_not_zeros(read):
    rows = plain(rates=[*DL_BPS[:5], "", *DL_BPS[6:]])
    load = read("time,dl_bps", rows[:1] + rows[2:])
    assert load.bps[:, 0] == pytest.approx(np.delete(DL_BPS, [1, 5]))
    assert (load.duration_ms, load.gaps_ms) == (3 * 3_600_000, 3_600_000)


def test_the_hour_that_local_time_repeats_is_averaged(read):
    load = read("time,dl_bps", plain() + plain(TIMES[2:4], [2e6, 2e6]))
    assert load.bps[2:4, 0] == pytest.approx([7e6, 1e6])


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("when,dl_bps", plain(), "no header row that names date or datetime or time or timestamp "),
        ("time,dl_bps", [], "at least two rows"),
        ("time,dl_bps", [*plain(), "Total,5"], "row 10, column time: 'Total' is not a time"),
        ("time,dl_bps", plain() + plain(), "row 10.*column of its own"),
        ("time,dl_bps", plain(["1.73845E+12"] * 8), "rounded the times"),
        ("time,dl_bps", plain(range(8)), "for 8 s.*`hours`"),
        ("time,dl_bps", plain([f"2025-02-0{day}" for day in range(1, 9)]), "every 24 hours"),
        ("time,dl_bps", plain(rates=[-1] * 8), "row 2.*from 0"),
        ("time,dl_bps", plain(rates=[""] * 8), "does not show which column"),
        ("time,dl", plain(rates=[1.5] * 8), "--unit Mbit/s"),
        ("time,dl", plain(rates=["12 %"] * 8), "'12 %' is not a plain number"),
        ("Time,Dl Bps", plain(), "in bit/s or in B/s"),
        ("time;dl_kbps", [f"{time};40.250" for time in TIMES], "'40.250'.*fraction or thousands"),
        ("time,DL bytes", plain(), "not headed as a rate"),
        ("time,dl", plain(range(0, 6000, 200), range(10**6, 10**6 + 30)), "as a counter does"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(read, header, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(header, rows)


def test_a_unit_that_contradicts_the_heading_is_refused(read):
    with pytest.raises(InputError, match="--unit is Mbit/s"):
        read("time,dl_bps", plain(), unit="Mbit/s")


def test_resampling_keeps_the_traffic_and_the_gaps():
    load = Load(np.array([[3.0, 0], [6, 0], [9, 3]]), 3000, np.array([3000, 6000, 18_000]))
    shorter = load.resampled(2000)
    assert shorter.bps[:, 0] == pytest.approx([3, 4.5, 6, 9])
    assert shorter.end_unix_ms.tolist() == [2000, 4000, 6000, 17_000]
    assert load.resampled(9000).bps == pytest.approx(np.array([[6, 1]]))

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.tables.report_csv import write_reports
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import ScriptedPolicy
from ranwatt_sim.datasets.contexts import read_contexts
from ranwatt_sim.episode import run_episode
from ranwatt_xapp.policy import Save

HEADER = (
    "Timestamp,RNTI,,dl_buffer [bytes],tx_brate downlink [Mbps],dl_cqi,"
    "ul_buffer [bytes],rx_brate uplink [Mbps],ul_sinr\n"
)


def test_per_ue_metrics_by_hand(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(
        HEADER + "1700000005000,70,,0,1,9,0,0.5,30\n1700000005500,70,,1000,3,9,0,0.5,0\n"
        "1700000005500,71,,0,4,0.1,0,0,0\n"
        "1700000009000,70,,0,1,0.1,0,0,0\n"
    )
    offered_bps, snr_db = read_contexts(path)
    assert offered_bps.tolist() == [[2e6 + 8000 + 4e6, 0.5e6], [1e6 - 8000, 0]]
    # CQI 9 spans estimates of 17.9 to 20.9 dB, which read 0.9 dB high. Placeholders keep the last value.
    assert snr_db == pytest.approx(np.array([[18.44, 30], [18.44, 30]]), abs=0.01)


def test_a_channel_that_is_never_given_is_not_invented(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(HEADER + "1700000005000,70,,0,1,9,0,0.5,0\n")
    with pytest.raises(InputError, match="never gives the uplink SNR"):
        read_contexts(path)


def ten_seconds(path, time=str, header=HEADER, ues=("70,",)):
    """Four rows a second for each UE: five seconds of 1 Mbit/s, then five of 9."""
    rows = (
        f"{time(1_667_414_995_000 + 250 * row)},{ue},0,{1 if row < 20 else 9},12,0,0.5,25\n"
        for row in range(40)
        for ue in ues
    )
    path.write_text(header + "".join(rows))
    return path


@pytest.mark.parametrize(
    "time",
    ["{:.1E}".format, "{:.5E}".format, lambda ms: round(ms, -7), lambda ms: round(ms, -4)],
    ids=["one time", "two times", "saved again in full", "to ten seconds"],
)
def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path, time):
    with pytest.raises(InputError, match="row 3, column timestamp: the times were rounded"):
        read_contexts(ten_seconds(tmp_path / "metrics.csv", time))


@pytest.mark.parametrize("time", [str, "{:.12E}".format])
def test_times_with_all_their_digits_give_every_second(tmp_path, time):
    offered_bps, _ = read_contexts(ten_seconds(tmp_path / "metrics.csv", time))
    assert offered_bps[:, 0].tolist() == [1e6] * 5 + [9e6] * 5


def test_one_ue_needs_no_rnti(tmp_path):
    path = ten_seconds(tmp_path / "metrics.csv", header=HEADER.replace("RNTI,", ""), ues=[""])
    assert read_contexts(path)[0][:, 0].tolist() == [1e6] * 5 + [9e6] * 5


def test_several_ues_without_an_rnti_are_never_averaged(tmp_path):
    path = ten_seconds(tmp_path / "metrics.csv", header=HEADER.replace("RNTI", "IMSI"), ues=["1,", "2,"])
    assert read_contexts(path)[0][:, 0].tolist() == [2e6] * 5 + [18e6] * 5
    with pytest.raises(InputError, match=r"row 3.*several UEs need a column named RNTI"):
        read_contexts(ten_seconds(path, header=HEADER.replace("RNTI,", ""), ues=["", ""]))


def test_times_in_seconds_are_refused(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(HEADER + "1700000005,70,,0,1,9,0,0.5,30\n")
    with pytest.raises(InputError, match=r"row 2, column timestamp: .* in milliseconds"):
        read_contexts(path)


def test_an_export_gives_back_the_load_and_the_channel_at_nominal_power(tmp_path):
    scenario = scenarios.inelastic_day(1, periods=50)
    episode = run_episode(scenario, ScriptedPolicy(Save(), [Action(-8.0, 28, 1.0, 23, 1.0)]))
    with (path := tmp_path / "export.csv").open("w") as file:
        write_reports(file, "cell", episode.reports)
    offered_bps, snr_db = read_contexts(path)
    assert offered_bps == pytest.approx(scenario.world.offered_bps)
    assert snr_db == pytest.approx(scenario.world.conditions.snr_db, abs=1)


def test_recorded_traffic_keeps_its_mean(shared_data):
    offered_bps, snr_db = read_contexts(shared_data / "srslte-context/multi6.csv")
    assert offered_bps.mean(axis=0) == pytest.approx([0.384e6, 0.9e6], rel=0.03)
    assert np.isfinite(snr_db).all()

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.report_csv import write_reports
from ranwatt_sim import scenarios
from ranwatt_sim.baselines import Script
from ranwatt_sim.episode import run_episode
from ranwatt_sim.world.contexts import read_contexts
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


def test_times_in_seconds_are_refused(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(HEADER + "1700000005,70,,0,1,9,0,0.5,30\n")
    with pytest.raises(InputError, match=r"row 2, column timestamp: .* in milliseconds"):
        read_contexts(path)


def test_an_export_gives_back_the_load_and_the_channel_at_nominal_power(tmp_path):
    scenario = scenarios.day(1, periods=50)
    episode = run_episode(scenario, Script(Save(), [Action(-8.0, 28, 1.0, 23, 1.0)]))
    with (path := tmp_path / "export.csv").open("w") as file:
        write_reports(file, "cell", episode.reports)
    offered_bps, snr_db = read_contexts(path)
    assert offered_bps == pytest.approx(scenario.world.offered_bps)
    assert snr_db == pytest.approx(scenario.world.conditions.snr_db, abs=1)


def test_recorded_traffic_keeps_its_mean(shared_data):
    offered_bps, snr_db = read_contexts(shared_data / "srslte-context/multi6.csv")
    assert offered_bps.mean(axis=0) == pytest.approx([0.384e6, 0.9e6], rel=0.03)
    assert np.isfinite(snr_db).all()

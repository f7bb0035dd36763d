import numpy as np
import pytest

from ranwatt_sim.world import phy


@pytest.mark.parametrize(
    ("link", "name", "mcs"),
    [
        (phy.DOWNLINK, "dl_pdsch_awgn", range(29)),
        (phy.UPLINK, "ul_pusch_awgn", range(21)),
        (phy.UPLINK, "ul_pusch_awgn_16qam_only", range(21, 24)),
    ],
)
def test_the_compact_tables_match_the_measured_blocks(shared_data, link, name, mcs):
    rows = np.genfromtxt(shared_data / f"srsran-phy/{name}.csv", delimiter=",", names=True)
    rows = rows[np.isin(rows["mcs"], mcs)]
    at = np.arange(len(rows)), rows["mcs"].astype(int)
    assert np.std(link.bler(rows["snr_db"])[at] - rows["bler"]) < 0.015
    if link is phy.UPLINK:
        assert np.std(2 + link.extra_passes(rows["snr_db"])[at] - rows["turbo_half_iters_mean"]) < 0.15
    else:
        assert np.abs(link.cqi(rows["snr_db"]) - rows["cqi_mean"]).mean() < 0.2


def test_saturated_links_run_as_srsenb_was_seen_to():
    at = phy.snr_index(32.0), 28
    downlink, uplink = (phy.tabulate(link, 0.0, phy.OUTER_LOOP_DB) for link in (phy.DOWNLINK, phy.UPLINK))
    assert (downlink.mcs[at], uplink.mcs[at]) == (28, 23)
    assert (downlink.goodput_bps[at], uplink.goodput_bps[at]) == pytest.approx((36.6e6, 23e6), rel=0.01)


def test_the_outer_loop_lifts_mcs_5_to_11_at_cqi_3():
    assert phy.DOWNLINK.cqi(5.0) == 3
    at = phy.snr_index(5.0), 28
    assert phy.tabulate(phy.DOWNLINK, 0.0, 0.0).mcs[at] == 5
    assert phy.tabulate(phy.DOWNLINK, 0.0, phy.OUTER_LOOP_DB).mcs[at] == 11


def test_the_scheduler_keeps_to_its_cap():
    assert (phy.tabulate(phy.DOWNLINK, 1.0, phy.OUTER_LOOP_DB).mcs <= np.arange(29) + 1e-9).all()

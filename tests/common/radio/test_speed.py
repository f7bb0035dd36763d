from types import SimpleNamespace

import numpy as np
import pytest

from ranwatt_common.radio.speed import (
    MAX_DOWNLOADS,
    NO_CELL,
    download_speed_bps,
    served_load_bps,
    serving_cells,
    site_speed_share,
)

SITE = [
    SimpleNamespace(cell_id=cell_id, covered_by=cover)
    for cell_id, cover in (("low", None), ("mid", "low"), ("high", "mid"))
]


def test_a_download_gets_what_the_others_leave():
    assert download_speed_bps(30e6, [0, 3e6, 12e6]) == pytest.approx([30e6, 27e6, 18e6], rel=2e-3)


def test_a_full_link_is_shared_and_a_dead_one_gives_nothing():
    speeds = download_speed_bps([[30e6], [0.0], [np.nan]], [30e6, 1e300])
    assert speeds[0] == pytest.approx([30e6 / 5.5, 30e6 / MAX_DOWNLOADS])
    assert speeds[1].tolist() == [0, 0]
    assert np.isnan(speeds[2]).all()


def test_users_go_to_the_cover_while_it_is_awake():
    awake = [[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 1, 1]]
    serving = serving_cells(SITE, awake)
    assert serving.tolist() == [[0, 1, 2], [0, 1, 1], [0, 0, NO_CELL], [NO_CELL, 1, 2]]
    assert served_load_bps([1, 2, 4], serving).tolist() == [[1, 2, 4], [1, 6, 0], [3, 0, 0], [0, 2, 4]]


def test_a_sites_speed_is_weighted_by_its_users_traffic():
    own = np.array([6e6, 3e6, 1e6])
    serving = serving_cells(SITE, [[1, 1, 1], [1, 1, 0], [1, 0, 0]])
    speeds = 30e6 - served_load_bps(own, serving)
    by_hand = [1, 0.6 + 0.3 * 26 / 27 + 0.1 * 26 / 29, 0.6 * 21 / 24 + 0.3 * 21 / 27]
    assert site_speed_share(own, speeds, 30e6 - own, serving) == pytest.approx(by_hand)


def test_only_users_with_traffic_make_a_sites_speed_unknown():
    loads = [[1e6, 0, 0], [1e6, 1, 0], [0, 0, 0], [1e6, np.nan, 0]]
    shares = site_speed_share(loads, [5e6, np.nan, np.nan], 10e6, np.arange(3))
    assert shares == pytest.approx([0.5, np.nan, 1, np.nan], nan_ok=True)

import numpy as np
import pytest

from ranwatt_common.radio.speed import MAX_DOWNLOADS, download_speed_bps


def test_a_download_gets_what_the_others_leave():
    assert download_speed_bps(30e6, [0, 3e6, 12e6]) == pytest.approx([30e6, 27e6, 18e6], rel=2e-3)


def test_a_full_link_is_shared_and_a_dead_one_gives_nothing():
    speeds = download_speed_bps([[30e6], [0.0], [np.nan]], [30e6, 1e300])
    assert speeds[0] == pytest.approx([30e6 / 5.5, 30e6 / MAX_DOWNLOADS])
    assert speeds[1].tolist() == [0, 0]
    assert np.isnan(speeds[2]).all()

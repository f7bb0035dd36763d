"""The estimate of users' speed, against the simulator's downloads, each of which is timed."""

from dataclasses import replace

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.evaluation.speeds import TransferSpeeds
from ranwatt_sim.station.faults import FaultModel
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.store.records import PeriodRecord
from ranwatt_xapp.store.schema import to_row

PERIODS = 400


@pytest.mark.parametrize("stock_srsenb", [False, True])
@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("near", {"tx_power_db": -8}),
        ("near", {"tx_power_db": -19, "ul_mcs": 15}),
        ("far", {"tx_power_db": -4, "ul_airtime": 0.7}),
        ("busy", {"tx_power_db": -2}),
    ],
)
def test_the_speed_is_within_a_tenth_of_the_truth(name, levels, stock_srsenb):
    scenario = replace(getattr(scenarios, name)(2, PERIODS), faults=FaultModel(stock_srsenb=stock_srsenb))
    setup, cell, rows, truths = scenario.setup, scenario.cell(), [], []
    for index in range(PERIODS):
        cell.apply(setup.uncontrolled.with_levels(levels if index else {}))
        rows.append(
            to_row(PeriodRecord(setup, cell.measure(), None, "", 0)) | {"id": index, "regime": "controlled"}
        )
        truths.append(cell.truth)
    usual = scenario.play([setup.uncontrolled] * PERIODS)
    page = {name: [row[name] for row in rows] for name in rows[0]}
    speed = summarise(Analysis.of(SiteHistory.of(History.of_pages([page], setup)))).speed
    true = [
        TransferSpeeds.of(truths, link).mean_bps / TransferSpeeds.of(usual, link).mean_bps for link in (0, 1)
    ]
    assert np.array([speed[link].mean_share for link in LINKS]) == pytest.approx(true, rel=0.1)

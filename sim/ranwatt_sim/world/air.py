"""The air interfaces that a modelled cell can have: LTE at 10 MHz, and NR at 20 and at 100 MHz.

Of the learner's model of NR, the simulator shares only 3GPP's MCS and CQI tables. Its rates, its block errors
and the downlink's CQI are its own, so that an error in the learner's shows in a simulated run.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.messages import Setup
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern
from ranwatt_common.radio import nr
from ranwatt_sim.world import phy
from ranwatt_sim.world.base import Floats, Pair
from ranwatt_sim.world.stacks import Gnb, SrsenbTiming

SHANNON_GAP_DB: Final = 2.6
"""How far above Shannon's bound half of NR's blocks fail. It is the median for srsRAN's turbo code."""

_TDD: Final = TddPattern(period_slots=10, dl_slots=6, ul_slots=3, dl_symbols=8)
_PATTERNS_PER_S: Final = Gnb.slots_per_s / _TDD.period_slots
# These overheads give the rates of a saturated OCUDU 26.04 at 20 MHz.
_DL_OVERHEAD: Final = 0.30
_UL_DATA_SYMBOLS: Final = 11
_COMMON_PRBS: Final = (1.5, 7.5)
_CQI_MARGIN_DB: Final = 0.25  # From half of the blocks lost to the tenth that defines a CQI.
_RLC_QUEUE_BITS: Final = 4096 * 1507 * 8.0


@dataclass(frozen=True, slots=True)
class AirInterface:
    """A cell's carrier, and the stack that processes it."""

    prbs: int
    downlink: phy.Phy
    uplink: phy.Phy
    stack: SrsenbTiming | Gnb
    queue_bits: Pair
    """The size of each link's queue."""
    nr: NrSetup | None = None
    data_share: Pair = (1.0, 1.0)
    """The airtime that each link reports when it is full. The common channels take the other PRBs."""

    def usable(self, action: Action) -> Pair:
        """Return the share of each link's peak rate that an action's airtime caps leave."""
        dl_share, ul_share = self.data_share
        return min(action.dl_airtime / dl_share, 1.0), min(action.ul_airtime / ul_share, 1.0)

    def setup(self, cell_id: str, actions: ActionSpace) -> Setup:
        """Return what a node on this carrier declares. MCS caps stop at the top of the downlink's table."""
        top = len(self.downlink.rate_bps) - 1
        dl_mcs, ul_mcs = (
            tuple(sorted({min(mcs, top) for mcs in caps})) for caps in (actions.dl_mcs, actions.ul_mcs)
        )
        if self.nr:  # A gNB's uplink has the downlink's table, so its highest cap must leave all of it.
            ul_mcs = (*ul_mcs[:-1], top)
        actions = replace(actions, dl_mcs=dl_mcs, ul_mcs=ul_mcs)
        return Setup(cell_id, actions, 1000, prbs=self.prbs, nr=self.nr)


def _half_lost_db(efficiencies: Sequence[float]) -> Floats:
    """Return the SNR of each layer at which half of the blocks fail: gap · (2^efficiency − 1), in dB."""
    return np.asarray(SHANNON_GAP_DB + 10 * np.log10(2 ** np.array(efficiencies) - 1))


def _nr_link(elements_per_s: float, cqi_min_snr_db: Floats) -> phy.Phy:
    """Return a link with the 256QAM tables, given its data resource elements over all layers."""
    by_mcs, by_cqi = ([row.efficiency for row in table["qam256"]] for table in (nr.MCS_TABLES, nr.CQI_TABLES))
    return phy.Phy(
        tuple(elements_per_s * efficiency for efficiency in by_mcs),
        tuple(_half_lost_db(by_mcs).tolist()),
        (0, *(max(bisect_right(by_mcs, efficiency) - 1, 0) for efficiency in by_cqi)),
        estimate_bias_db=0.0,
        cqi_min_snr_db=tuple((10 * np.log10(1 + 10 ** (cqi_min_snr_db / 10))).tolist()),
    )


def nr_interface(prbs: int, dl_layers: int, threads: int) -> AirInterface:
    """Return a TDD carrier at 30 kHz with the gNB's default pattern and tables, and one uplink layer.

    The downlink's rate is that of TS 38.306, 4.1.2:

        rate = layers · efficiency · 12 · PRBs · symbols per second · (1 − overhead)

    :param threads: the number of threads among which the gNB shares one slot's code blocks.
    """
    dl_symbols_per_s = (14 * _TDD.dl_slots + _TDD.dl_symbols) * _PATTERNS_PER_S
    slots_per_s = (_TDD.dl_slots + 1) * _PATTERNS_PER_S, _TDD.ul_slots * _PATTERNS_PER_S
    dl_cqi_db = _half_lost_db([row.efficiency for row in nr.CQI_TABLES["qam256"]]) + _CQI_MARGIN_DB
    ul_cqi_db = np.array(nr.cqi_min_snr_db("qam256"))  # No UE reports this CQI: the node derives it.
    return AirInterface(
        prbs,
        _nr_link(dl_layers * 12 * prbs * dl_symbols_per_s * (1 - _DL_OVERHEAD), dl_cqi_db),
        _nr_link(12 * (prbs - _COMMON_PRBS[1]) * _UL_DATA_SYMBOLS * slots_per_s[1], ul_cqi_db),
        Gnb(slots_per_s, threads),
        (_RLC_QUEUE_BITS, _RLC_QUEUE_BITS),  # The gNB's default. The UE's queue is taken to be as large.
        NrSetup(30, (_TDD,), NrLink(layers=dl_layers)),
        (1 - _COMMON_PRBS[0] / prbs, 1 - _COMMON_PRBS[1] / prbs),
    )


LTE_10MHZ: Final = AirInterface(
    phy.PRBS, phy.DOWNLINK, phy.UPLINK, SrsenbTiming(), (256 * 1400 * 8.0, 150_000 * 8.0)
)
"""srsenb's cell. It queues 256 downlink packets, and the largest uplink buffer that srsue reports."""
NR_20MHZ: Final = nr_interface(51, dl_layers=1, threads=1)
NR_100MHZ: Final = nr_interface(273, dl_layers=4, threads=4)

"""A drawn cell's air interface: the CQI, MCS and rate at an SNR. It takes only 3GPP's tables from ranwatt."""

import numpy as np

from ranwatt_common.radio import lte, nr

LTE_CQI_BITS = (0.15, 0.15, 0.23, 0.38, 0.6, 0.88, 1.18, 1.48, 1.91, 2.41, 2.73, 3.32, 3.9, 4.52, 5.12, 5.55)
"""Bits per resource element at each CQI (3GPP TS 36.213, table 7.2.3-1). CQI 0 gets CQI 1's."""
LTE_RATES_BPS = lte.DL_RATE_BPS, lte.UL_RATE_BPS
LTE_MCS_BY_CQI = np.interp(
    np.array(LTE_CQI_BITS) / LTE_CQI_BITS[-1] * lte.DL_RATE_BPS[-1], lte.DL_RATE_BPS, range(29)
)
NR_DATA_ELEMENTS = 0.8
"""At an efficiency of 1, the share of an NR grant's resource elements that carry data."""


class Lte:
    """An FDD carrier with one layer. In each method, `link` is 0 for the downlink and 1 for the uplink."""

    pilot_share = 0.15
    """Of the amplifier's power, what the reference signals take."""
    slots_per_s = 1000

    def __init__(self, traits):
        self._traits, self.scale = traits, traits.efficiency * traits.prbs / 50
        self.peak = lte.DL_RATE_BPS[-1]

    def cqi(self, _link, snr_db):
        cqi = np.clip(1 + (snr_db - 1) / self._traits.db_per_cqi, 0, 15)
        return np.round(cqi) if self._traits.whole_cqi else cqi

    def mcs(self, link, snr_db, cap):
        adapted = self.cqi(link, snr_db) + self._traits.adaptation_cqi
        return np.minimum(np.interp(adapted, range(16), LTE_MCS_BY_CQI), cap)

    def rate(self, link, snr_db, cap):
        """Return one UE's rate on all the link's PRBs, in units of `scale` bit/s."""
        return np.interp(self.mcs(link, snr_db, cap), range(29), LTE_RATES_BPS[link])

    def granted(self, _link, airtime_cap):
        """Return the share of the link's PRBs that users can get under a cap."""
        return airtime_cap


class Nr:
    """A TDD or FDD carrier, whose UEs choose the rank that carries the most. Its methods are those of `Lte`.

    On r layers, each resource element carries log₂(1 + SNR / (r · gap · leakage^(r − 1))) bits a layer.
    """

    pilot_share = 0.02

    def __init__(self, traits):
        self._traits, self._gnb, declared = traits, traits.gnb, traits.gnb.declared
        self.slots_per_s = 1000 * declared.scs_khz // 15
        self._links = declared.downlink, declared.uplink
        # The 64QAM table has one step down, between two modulations.
        self._mcs_bits = [
            np.sort([row.efficiency for row in nr.MCS_TABLES[k.mcs_table]]) for k in self._links
        ]
        self._cqi_bits = [[0, *(row.efficiency for row in nr.CQI_TABLES[k.mcs_table])] for k in self._links]
        self._symbols_per_slot = [14.0, 14.0]
        if tdd := declared.tdd:
            symbols = [(14 * each.dl_slots + each.dl_symbols, 14 * each.ul_slots) for each in tdd]
            self._symbols_per_slot = np.sum(symbols, 0) / sum(each.period_slots for each in tdd)
        self.scale = traits.efficiency * NR_DATA_ELEMENTS * 12 * traits.prbs * self.slots_per_s
        self.peak = self._symbols_per_slot[0] * declared.downlink.layers * self._mcs_bits[0][-1]

    def cqi(self, link, snr_db):
        """The CQI is that of the UE's rate on all layers, as a node reports it."""
        table, (bits, rank_share) = self._cqi_bits[link], self._adapt(link, snr_db - self._gnb.pessimism_db)
        own = np.interp(bits, table, range(16))
        own = np.floor(own + 1e-9) if self._traits.whole_cqi else own
        return np.interp(rank_share * np.interp(own, range(16), table), table, range(16))

    def mcs(self, link, snr_db, _cap):
        """A gNB has no MCS knob, so its cap never binds."""
        table = self._mcs_bits[link]
        return np.interp(np.multiply(*self._adapt(link, snr_db)), table, range(len(table)))

    def rate(self, link, snr_db, _cap):
        bits, rank_share = self._adapt(link, snr_db)
        layers = rank_share * self._links[link].layers
        return self._symbols_per_slot[link] * layers * np.maximum(bits, self._mcs_bits[link][0])

    def granted(self, link, airtime_cap):
        prbs = self._traits.prbs
        return np.minimum(np.floor(airtime_cap * prbs + 1e-9), prbs - self._gnb.common_prbs[link]) / prbs

    def _adapt(self, link, snr_db):
        """Return the bits that each layer carries, and the rank as a share of the link's layers."""
        ranks, gnb = np.arange(1, self._links[link].layers + 1), self._gnb
        each_db = np.asarray(snr_db)[..., None] - gnb.gap_db - gnb.leakage_db * (ranks - 1)
        bits = np.minimum(np.log2(1 + 10 ** (each_db / 10) / ranks), self._mcs_bits[link][-1])
        rank = (ranks * bits).argmax(-1) + 1
        return (ranks * bits).max(-1) / rank, rank / len(ranks)

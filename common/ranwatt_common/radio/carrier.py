"""The rates, MCS tables and CQI thresholds of a cell's carrier, whatever its radio access technology."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Final, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.messages import MAX_CQI, Setup
from ranwatt_common.nr_setup import MAX_NR_PRBS, SYMBOLS_PER_SLOT, NrSetup, TddPattern
from ranwatt_common.radio import lte, nr

LINKS: Final = ("dl", "ul")
"""The names of the downlink and the uplink, as they begin the names of knobs and columns."""

_CQI_AT_THRESHOLDS: Final = np.array([0, *np.arange(1 / 2, MAX_CQI), MAX_CQI])
# The NR carrier that stands in for one of unknown size: 20 MHz at 30 kHz, with the gNB's default pattern.
_USUAL_PRBS: Final = 51
_USUAL_SCS_KHZ: Final = 30
_USUAL_TDD: Final = (TddPattern(period_slots=10, dl_slots=6, ul_slots=3, dl_symbols=8),)


@dataclass(frozen=True)
class McsTable:
    """The rates of one link by MCS, at full airtime.

    Airtime is a share of the PRBs in the link's own slots, so a TDD link can have an airtime of 1.
    """

    reference_bps: tuple[float, ...]
    """The link's rate for each MCS index from 0, before any declared peak rate scales it."""
    modulation_orders: tuple[int, ...]
    """The bits per symbol for each MCS index: 2 for QPSK, 4 for 16QAM, and so on."""
    mcs_by_cqi: tuple[int, ...]
    """The highest MCS that the scheduler picks at each CQI from 0, before its outer loop adds an offset."""
    top_mcs: int
    """The highest MCS that this cell may use, which can be below the table's last."""
    declared_peak_bps: float | None = None
    """The rate at :attr:`top_mcs` as the node gives it, to which all rates are scaled."""
    scale_is_guessed: bool = False
    """Whether the scale of :attr:`reference_bps` is a guess, because the carrier's size was not declared."""
    layers: int = 1
    """The MIMO layers at which the rates hold."""
    rank_shares: tuple[float, ...] = (1.0,)
    """The share of these rates that each rank from 1 carries. A low rank needs fewer reference signals."""
    cqi_efficiencies: tuple[float, ...] = ()
    """The spectral efficiency of each CQI from 0, over that of MCS 0. Only several layers need them."""
    data_share: float = 1.0
    """The airtime that a full link uses. Its common channels take the other PRBs."""
    cap_prbs: int | None = None
    """The carrier's width, if its airtime cap is rounded down to whole PRBs, as a gNB's is."""
    slot_symbols: tuple[int, ...] = ()
    """The link's symbols in each slot of a declared TDD period."""
    duty_cycle: float = 1.0
    """The share of all time that belongs to this link. It is 1 for FDD, and if the pattern is unknown."""

    @property
    def peak_is_known(self) -> bool:
        """Whether :attr:`peak_bps` follows from the cell's Setup. If not, only ratios of rates are usable."""
        return self.declared_peak_bps is not None or not self.scale_is_guessed

    @property
    def peak_bps(self) -> float:
        """The link's rate at :attr:`top_mcs`."""
        return self.declared_peak_bps or self.reference_bps[self.top_mcs]

    @property
    def bit_times(self) -> NDArray[np.float64]:
        """The airtime that a bit takes at each MCS, as a multiple of that at :attr:`top_mcs`."""
        return np.asarray(self.reference_bps[self.top_mcs] / np.array(self.reference_bps))

    def rate_bps(self, mcs: ArrayLike) -> NDArray[np.float64]:
        """Return the link's rate at an MCS, which may be fractional. An MCS above the table is clipped.

        Below MCS 0 the rate falls linearly, to nothing at −1. See :meth:`mcs_on_all_layers`.
        """
        rates_bps = np.array((0, *self.reference_bps)) * self.peak_bps / self.reference_bps[self.top_mcs]
        return np.asarray(np.interp(np.asarray(mcs), range(-1, len(self.reference_bps)), rates_bps))

    def achievable_bps(self, cqi: ArrayLike, mcs_cap: ArrayLike) -> NDArray[np.float64]:
        """Return the rate of one UE that reports ``cqi`` and has the link to itself, under an MCS cap."""
        uncapped_bps = np.interp(np.asarray(cqi), range(len(self.mcs_by_cqi)), self.rate_bps(self.mcs_by_cqi))
        return np.asarray(np.minimum(uncapped_bps, self.rate_bps(mcs_cap)) * self.layer_share(cqi))

    def layer_share(self, cqi: ArrayLike) -> NDArray[np.float64] | float:
        """Return the share of MCS 0's rate that a UE gets if ``cqi`` is too low for MCS 0 on all layers.

        Such a UE uses fewer layers, down to one. At a higher CQI the share is 1.
        """
        if self.layers == 1:
            return 1.0
        efficiency = np.interp(np.asarray(cqi), range(MAX_CQI + 1), self.cqi_efficiencies)
        return np.asarray(np.clip(efficiency, 1 / self.layers, 1))

    def rate_share(self, airtime_cap: ArrayLike) -> NDArray[np.float64]:
        """Return the share of the link's rate that an airtime cap leaves."""
        if self.cap_prbs:
            airtime_cap = np.floor(np.round(np.multiply(airtime_cap, self.cap_prbs), 3)) / self.cap_prbs
        return np.asarray(np.minimum(np.divide(airtime_cap, self.data_share), 1.0))

    def cqi_on_all_layers(self, cqi: float, rank: float) -> float:
        """Return the CQI that gives, on all layers, the rate that ``cqi`` gives on ``rank`` layers.

        A UE whose signal falls may report fewer layers and the same CQI, so its CQI alone hides the loss.
        """
        if rank >= self.layers:
            return cqi
        cqis = range(MAX_CQI + 1)
        efficiency = np.interp(cqi, cqis, self.cqi_efficiencies) * self._rank_share(rank)
        return float(np.interp(efficiency, self.cqi_efficiencies, cqis))

    def mcs_on_all_layers(self, mcs: float, rank: float) -> float:
        """Return the MCS that gives, on all layers, the rate that ``mcs`` gives on ``rank`` layers.

        The result is negative if that rate is below MCS 0's on all layers.
        """
        if rank >= self.layers:
            return mcs
        indexes = np.arange(-1, len(self.reference_bps))
        rates_bps = np.maximum.accumulate(self.rate_bps(indexes))
        return float(np.interp(self.rate_bps(mcs) * self._rank_share(rank), rates_bps, indexes))

    def _rank_share(self, rank: float) -> float:
        return float(np.interp(rank, range(1, self.layers + 1), self.rank_shares))

    def limited_to(self, mcs_cap: float, peak_bps: float | None = None) -> Self:
        """Return the table of a cell whose MCS never exceeds ``mcs_cap``, scaled to ``peak_bps`` if given."""
        return replace(self, top_mcs=min(int(mcs_cap), self.top_mcs), declared_peak_bps=peak_bps)


@dataclass(frozen=True)
class Carrier:
    """What a cell's radio access technology and width imply. ``carrier["dl"]`` is the downlink's table."""

    downlink: McsTable
    uplink: McsTable
    slots_per_s: int
    cqi_min_snr_db: tuple[float, ...]
    """The lowest SNR for each downlink CQI from 1 to 15, as the receiver estimates SNR."""
    cqi_min_true_snr_db: tuple[float, ...]
    """The true SNRs at which a UE's estimate reaches :attr:`cqi_min_snr_db`."""
    uplink_cqi_min_snr_db: tuple[float, ...]
    """The lowest SNR, as the base station measures it, that counts as each uplink CQI from 1 to 15."""
    db_per_cqi: float
    """The usual step in SNR from one CQI to the next."""
    failing_cqi: float
    """The downlink CQI that is about 4 dB above where the lowest MCS fails, and so one fade from it."""
    idle_radiated_share: float
    """What reference and control signals radiate in an empty cell, as a share of a full downlink's power."""
    prbs: int | None = None
    """The carrier's width, if it was declared."""
    tdd: tuple[TddPattern, ...] | None = ()
    """The carrier's TDD patterns: none for FDD, and ``None`` if they were not declared."""
    lowers_mcs: bool = False
    """Whether the scheduler may lower the MCS of small grants, as srsenb does and a gNB does not."""

    @classmethod
    def lte(cls, prbs: int | None = None) -> Self:
        """Return an LTE FDD carrier with one layer, as srsRAN 4G schedules it. The default is 10 MHz."""
        width = (prbs or lte.REFERENCE_PRBS) / lte.REFERENCE_PRBS
        guessed = prbs not in lte.WIDTHS_PRBS
        downlink, uplink = (
            McsTable(tuple(width * r for r in rates), orders, mcs_by_cqi, len(rates) - 1, None, guessed)
            for rates, orders, mcs_by_cqi in (
                (lte.DL_RATE_BPS, lte.DL_MODULATION_ORDERS, lte.DL_MCS_BY_CQI),
                (lte.UL_RATE_BPS, lte.UL_MODULATION_ORDERS, lte.UL_MCS_BY_CQI),
            )
        )
        estimates_db = np.array(lte.CQI_MIN_SNR_DB) - lte.SNR_ESTIMATE_BIAS_DB
        true_db = tuple((10 * np.log10(10 ** (estimates_db / 10) - 1)).tolist())
        return cls(
            downlink,
            uplink,
            lte.SLOTS_PER_S,
            cqi_min_snr_db=lte.CQI_MIN_SNR_DB,
            cqi_min_true_snr_db=true_db,
            uplink_cqi_min_snr_db=lte.CQI_MIN_SNR_DB,
            db_per_cqi=lte.DB_PER_CQI,
            failing_cqi=lte.FAILING_CQI,
            idle_radiated_share=lte.IDLE_RADIATED_SHARE,
            prbs=prbs,
            lowers_mcs=True,
        )

    @classmethod
    def nr(cls, prbs: int | None = None, settings: NrSetup | None = None) -> Self:
        """Return an NR carrier, as srsRAN Project and OCUDU schedule it.

        Without its width, spacing and TDD pattern, only the ratios of its rates are known.
        """
        settings = settings or NrSetup()
        downlink, uplink = (_nr_table(link, prbs, settings) for link in LINKS)
        dl_db, ul_db = (nr.cqi_min_snr_db(settings[link].mcs_table) for link in LINKS)
        return cls(
            downlink,
            uplink,
            nr.slots_per_s(settings.scs_khz or _USUAL_SCS_KHZ),
            cqi_min_snr_db=dl_db,
            # The layers share the TX power, so a CQI on all of them needs that much more SNR.
            cqi_min_true_snr_db=tuple((dl_db + 10 * np.log10(downlink.layers)).tolist()),
            uplink_cqi_min_snr_db=ul_db,
            db_per_cqi=(dl_db[-1] - dl_db[0]) / (MAX_CQI - 1),
            failing_cqi=nr.failing_cqi(settings.downlink),
            idle_radiated_share=nr.IDLE_RADIATED_SHARE,
            prbs=prbs,
            tdd=settings.tdd,
        )

    @classmethod
    def of(cls, setup: Setup) -> Self:
        """Return the carrier that a node declares, up to its highest MCS and scaled to its peak rates."""
        carrier = cls.nr(setup.prbs, setup.nr) if is_nr(setup) else cls.lte(setup.prbs)
        dl_cap, ul_cap = (max(*setup.actions[k], setup.uncontrolled[k]) for k in ("dl_mcs", "ul_mcs"))
        return replace(
            carrier,
            downlink=carrier.downlink.limited_to(dl_cap, setup.dl_peak_bps),
            uplink=carrier.uplink.limited_to(ul_cap, setup.ul_peak_bps),
        )

    def __getitem__(self, link: str) -> McsTable:
        return {"dl": self.downlink, "ul": self.uplink}[link]

    @property
    def peaks_bps(self) -> tuple[float, float]:
        """The peak rates of the downlink and the uplink."""
        return self.downlink.peak_bps, self.uplink.peak_bps

    def reported_cqi(self, estimated_snr_db: float) -> int:
        """Return the uplink CQI, 0 to 15, that stands for an SNR which the base station has measured."""
        return bisect_right(self.uplink_cqi_min_snr_db, estimated_snr_db)

    def cqi_for_snr(self, snr_db: ArrayLike) -> NDArray[np.float64]:
        """Return the mean CQI that a UE reports at a true SNR."""
        return np.asarray(np.interp(np.asarray(snr_db), self._true_thresholds_db, _CQI_AT_THRESHOLDS))

    def snr_for_cqi(self, cqi: ArrayLike) -> NDArray[np.float64]:
        """Return the true SNR in dB at which a UE reports a mean CQI. At CQI 15 the SNR may be higher."""
        return np.asarray(np.interp(np.asarray(cqi), _CQI_AT_THRESHOLDS, self._true_thresholds_db))

    @cached_property
    def _true_thresholds_db(self) -> NDArray[np.float64]:
        """The true SNRs at which the mean CQI is 0, halfway between each two whole values, and 15."""
        true_db = self.cqi_min_true_snr_db
        return np.array([true_db[0] - 2, *true_db, true_db[-1] + 1])


def is_nr(setup: Setup) -> bool:
    """Return whether a cell is an NR cell.

    A Setup without ``nr`` is still a gNB's if its width is none of LTE's, or if it has no width and one cap
    on the PRBs of both links, which only a gNB offers.
    """
    if setup.nr:
        return True
    return setup.prbs not in lte.WIDTHS_PRBS if setup.prbs else setup.actions.shared_airtime


@lru_cache(maxsize=256)
def _nr_table(link: str, prbs: int | None, settings: NrSetup) -> McsTable:
    own, tdd = settings[link], _USUAL_TDD if settings.tdd is None else settings.tdd
    width, scs_khz = min(prbs or _USUAL_PRBS, MAX_NR_PRBS), settings.scs_khz or _USUAL_SCS_KHZ
    share = nr.data_share(link, width, scs_khz, tdd)
    by_rank_bps = [
        nr.grid_rates_bps(link, replace(own, layers=rank), width, scs_khz, tdd)
        for rank in range(1, own.layers + 1)
    ]
    rates_bps = tuple(share * rate for rate in by_rank_bps[-1])
    symbols_per_s = sum(
        n * per_s for n, per_s in nr.link_slots_per_s(link, scs_khz, settings.tdd or ()).items()
    )
    schemes = nr.MCS_TABLES[own.mcs_table]
    return McsTable(
        rates_bps,
        modulation_orders=tuple(scheme.modulation_order for scheme in schemes),
        mcs_by_cqi=nr.dl_mcs_by_cqi(own.mcs_table) if link == "dl" else nr.UL_MCS_BY_CQI[own.mcs_table],
        top_mcs=len(rates_bps) - 1,
        scale_is_guessed=prbs is None or settings.scs_khz is None,
        layers=own.layers,
        rank_shares=tuple(sum(each) / sum(by_rank_bps[-1]) for each in by_rank_bps),
        cqi_efficiencies=(0.0, *(k.efficiency / schemes[0].efficiency for k in nr.CQI_TABLES[own.mcs_table])),
        data_share=share,
        cap_prbs=prbs,
        slot_symbols=nr.link_symbols(link, tdd) if settings.tdd else (),
        duty_cycle=symbols_per_s / (SYMBOLS_PER_SLOT * nr.slots_per_s(scs_khz)),
    )

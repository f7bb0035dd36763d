"""The rates, MCS tables and CQI thresholds of a cell's carrier, whatever its radio access technology."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.messages import MAX_CQI, Setup
from ranwatt_common.radio import lte

LINKS: Final = ("dl", "ul")
"""The names of the downlink and the uplink, as they begin the names of knobs and columns."""

_CQI_AT_THRESHOLDS: Final = np.array([0, *np.arange(1 / 2, MAX_CQI), MAX_CQI])


@dataclass(frozen=True)
class McsTable:
    """The rates of one link by MCS, at full airtime."""

    reference_bps: tuple[float, ...]
    """The rate of a reference carrier for each MCS index from 0."""
    scale: float
    """This link's rates over the reference carrier's, through its width, layers and TDD pattern."""
    modulation_orders: tuple[int, ...]
    """The bits per symbol for each MCS index: 2 for QPSK, 4 for 16QAM, and so on."""
    mcs_by_cqi: tuple[int, ...]
    """The highest MCS that the scheduler picks at each CQI from 0, before its outer loop adds an offset."""
    top_mcs: int
    """The highest MCS that this cell may use, which can be below the table's last."""
    declared_peak_bps: float | None = None
    """The rate at :attr:`top_mcs` as the node gives it, which overrules :attr:`scale`."""
    scale_is_guessed: bool = False
    """Whether :attr:`scale` is only a guess, because the cell did not declare one of LTE's widths."""

    @property
    def peak_is_known(self) -> bool:
        """Whether :attr:`peak_bps` follows from the cell's Setup. If not, only ratios of rates are usable."""
        return self.declared_peak_bps is not None or not self.scale_is_guessed

    @property
    def peak_bps(self) -> float:
        """The link's rate at :attr:`top_mcs`."""
        return self.declared_peak_bps or self.scale * self.reference_bps[self.top_mcs]

    @property
    def bit_times(self) -> NDArray[np.float64]:
        """The airtime that a bit takes at each MCS, as a multiple of that at :attr:`top_mcs`."""
        return np.asarray(self.reference_bps[self.top_mcs] / np.array(self.reference_bps))

    def rate_bps(self, mcs: ArrayLike) -> NDArray[np.float64]:
        """Return the link's rate at an MCS. A mean MCS is interpolated, and one beyond the table clipped."""
        rates_bps = np.array(self.reference_bps) * self.peak_bps / self.reference_bps[self.top_mcs]
        return np.asarray(np.interp(np.asarray(mcs), range(len(rates_bps)), rates_bps))

    def achievable_bps(self, cqi: ArrayLike, mcs_cap: ArrayLike) -> NDArray[np.float64]:
        """Return the rate of one UE that reports ``cqi`` and has the link to itself, under an MCS cap."""
        uncapped_bps = np.interp(np.asarray(cqi), range(len(self.mcs_by_cqi)), self.rate_bps(self.mcs_by_cqi))
        return np.asarray(np.minimum(uncapped_bps, self.rate_bps(mcs_cap)))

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
    """The lowest SNR for each CQI from 1 to 15, as the receiver estimates SNR."""
    snr_estimate_bias_db: float
    """A UE's estimate of its SNR is (signal + noise) / noise in dB, plus this."""
    db_per_cqi: float
    """The usual step in SNR from one CQI to the next."""

    @classmethod
    def lte(cls, prbs: int | None = None) -> Self:
        """Return an LTE FDD carrier with one layer, as srsRAN 4G schedules it. The default is 10 MHz."""
        width = (prbs or lte.REFERENCE_PRBS) / lte.REFERENCE_PRBS
        guessed = prbs not in lte.WIDTHS_PRBS
        downlink, uplink = (
            McsTable(rates_bps, width, orders, mcs_by_cqi, len(rates_bps) - 1, scale_is_guessed=guessed)
            for rates_bps, orders, mcs_by_cqi in (
                (lte.DL_RATE_BPS, lte.DL_MODULATION_ORDERS, lte.DL_MCS_BY_CQI),
                (lte.UL_RATE_BPS, lte.UL_MODULATION_ORDERS, lte.UL_MCS_BY_CQI),
            )
        )
        return cls(
            downlink, uplink, lte.SLOTS_PER_S, lte.CQI_MIN_SNR_DB, lte.SNR_ESTIMATE_BIAS_DB, lte.DB_PER_CQI
        )

    @classmethod
    def of(cls, setup: Setup) -> Self:
        """Return the carrier that a node declares: LTE's tables, scaled to its peak rates or its width."""
        carrier = cls.lte(setup.prbs)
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
        """Return the whole CQI, 0 to 15, that a receiver reports for its estimate of the SNR."""
        return bisect_right(self.cqi_min_snr_db, estimated_snr_db)

    def cqi_for_snr(self, snr_db: ArrayLike) -> NDArray[np.float64]:
        """Return the mean CQI that a UE reports at a true SNR."""
        return np.asarray(np.interp(np.asarray(snr_db), self._true_thresholds_db, _CQI_AT_THRESHOLDS))

    def snr_for_cqi(self, cqi: ArrayLike) -> NDArray[np.float64]:
        """Return the true SNR in dB at which a UE reports a mean CQI. At CQI 15 the SNR may be higher."""
        return np.asarray(np.interp(np.asarray(cqi), _CQI_AT_THRESHOLDS, self._true_thresholds_db))

    @cached_property
    def _true_thresholds_db(self) -> NDArray[np.float64]:
        """The true SNRs at which the mean CQI is 0, halfway between each two whole values, and 15."""
        estimates_db = np.array(self.cqi_min_snr_db) - self.snr_estimate_bias_db
        true_db = 10 * np.log10(10 ** (estimates_db / 10) - 1)
        return np.array([true_db[0] - 2, *true_db, true_db[-1] + 1])

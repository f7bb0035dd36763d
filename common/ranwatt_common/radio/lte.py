"""LTE's link tables, as srsRAN 4G applies them to a 10 MHz cell. Use them through ``Carrier``."""

from typing import Final

REFERENCE_PRBS: Final = 50
WIDTHS_PRBS: Final = (6, 15, 25, 50, 75, 100)
SLOTS_PER_S: Final = 1000
DB_PER_CQI: Final = 2.0
"""The mean step between the thresholds of :data:`CQI_MIN_SNR_DB`, rounded."""
FAILING_CQI: Final = 2.0
IDLE_RADIATED_SHARE: Final = 0.15  # Mostly the cell's reference signals, which are in every subframe.

# fmt: off
DL_RATE_BPS: Final = tuple(1000.0 * bits for bits in (
    1384, 1800, 2216, 2856, 3624, 4392, 5160, 6200, 6968, 7992, 7992, 8760, 9912, 11448, 12960,
    14112, 15264, 15264, 16416, 18336, 19848, 21384, 22920, 25456, 27376, 28336, 30576, 31704, 36696,
))
"""The downlink's rate by MCS: one transport block over 50 PRBs each millisecond (TS 36.213, 7.1.7.2)."""

UL_RATE_BPS: Final = tuple(1000.0 * bits for bits in (
    1256, 1608, 2024, 2600, 3240, 4008, 4776, 5544, 6200, 6968, 7992, 7992, 9144, 10296, 11448,
    12960, 13536, 14688, 16416, 17568, 19080, 19080, 20616, 22920, 24496, 25456, 27376, 28336, 32856,
))
"""The uplink's rate by MCS, over the 45 PRBs that the control channel leaves for data."""
# fmt: on

DL_MODULATION_ORDERS: Final = (2,) * 10 + (4,) * 7 + (6,) * 12  # TS 36.213, table 7.1.7.1-1.
UL_MODULATION_ORDERS: Final = (2,) * 11 + (4,) * 10 + (6,) * 8  # Table 8.6.1-1.

DL_MCS_BY_CQI: Final = (0, 0, 2, 5, 7, 11, 12, 15, 18, 20, 22, 25, 27, 28, 28, 28)
"""The highest MCS that the scheduler picks at each CQI, before its outer loop adds an offset."""
UL_MCS_BY_CQI: Final = (0, 0, 2, 4, 7, 9, 12, 14, 17, 19, 22, 24, 27, 28, 28, 28)

CQI_MIN_SNR_DB: Final = (1.95, 4, 6, 8, 10, 11.95, 14.05, 16, 17.9, 20.9, 22.5, 24.75, 25.5, 27.3, 29)
"""The lowest estimated SNR for CQI 1 to 15."""
SNR_ESTIMATE_BIAS_DB: Final = 0.9
"""srsUE's estimate of the downlink's SNR behaves like (signal + noise) / noise in dB, plus this."""

"""What a Setup says about a cell before any report has arrived."""

from ranwatt_common.lte import DL_RATE_BPS, REFERENCE_PRBS, UL_RATE_BPS
from ranwatt_common.messages import Report, Setup


def peak_rates_bps(setup: Setup) -> tuple[float, float]:
    """Return each link's rate at its top MCS and full airtime: as hinted, or else by the LTE tables."""
    bandwidth = (setup.prbs or REFERENCE_PRBS) / REFERENCE_PRBS
    dl_mcs, ul_mcs = top_mcs(setup)
    return (
        setup.dl_peak_bps or bandwidth * DL_RATE_BPS[dl_mcs],
        setup.ul_peak_bps or bandwidth * UL_RATE_BPS[ul_mcs],
    )


def top_mcs(setup: Setup) -> tuple[int, int]:
    """Return the highest MCS cap that each link is known to take."""
    highest, uncontrolled = setup.actions.highest, setup.uncontrolled
    return max(highest.dl_mcs, uncontrolled.dl_mcs), max(highest.ul_mcs, uncontrolled.ul_mcs)


def blind_to_amplifier(setup: Setup, report: Report) -> bool:
    """Return whether a report's power cannot respond to TX power, which must then not be traded for it."""
    return setup.power_excludes_radio and report.modelled_power_w is None

"""What is worked out from a site's periods once, for both its figures and its plots."""

from dataclasses import dataclass
from typing import Self

from ranwatt_xapp.accounting.handover import Handover
from ranwatt_xapp.accounting.regressors import PowerRegressors
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.speeds import SpeedEstimates, link_speeds


@dataclass(frozen=True, slots=True)
class Analysis:
    """A site's periods, with its users' speed by link and the regressors of its power."""

    site: SiteHistory
    handover: Handover
    speeds: dict[str, SpeedEstimates]
    model: PowerRegressors

    @classmethod
    def of(cls, site: SiteHistory) -> Self:
        handover = Handover(site)
        return cls(site, handover, link_speeds(handover), PowerRegressors.of(handover))

"""What makes some cells one site, and how their Reports give the site's one power reading."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Final

from ranwatt_common.errors import InputError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report, Setup

MAX_SITE_CELLS: Final = 32


def check_site(setups: Sequence[Setup]) -> None:
    """Raise :class:`InputError` if the cells cannot form one site. The site may have more cells to come."""
    if len(setups) > MAX_SITE_CELLS:
        raise InputError(f"a site may have at most {MAX_SITE_CELLS} cells")
    for setup in setups[1:]:
        if setup.period_ms != setups[0].period_ms:
            raise InputError(
                f"the cells of a site need the same period_ms, but {setups[0].cell_id!r} has "
                f"{setups[0].period_ms} and {setup.cell_id!r} has {setup.period_ms}"
            )
    for clock in CLOCKS:
        offers = {each.actions[clock]: each.cell_id for each in setups if clock in each.actions.more}
        if len(offers) > 1:
            first, second, *_ = offers.values()
            raise InputError(
                f"a site has one host, but {first!r} and {second!r} have other levels of {clock}"
            )
    covers = {each.cell_id: each.covered_by for each in setups}
    for cell_id in covers:
        chain = [cell_id]
        while (cover := covers.get(chain[-1])) and cover not in chain:
            chain.append(cover)
        if cover == cell_id:
            circle = ", which is covered by ".join(map(repr, [*chain[1:], cell_id]))
            raise InputError(f"covered_by goes in a circle: {cell_id!r} is covered by {circle}")


def site_reading(reports: Iterable[Report]) -> Report | None:
    """Return the Report that carries a site's power in one period, or ``None`` if no cell's Report does.

    The modelled power of each cell that has no reading of its own is added to that Report's power.
    """
    reading, radios_w = None, 0.0
    for report in reports:
        if report.power_w is None:
            radios_w += report.modelled_power_w or 0.0
        else:
            reading = reading or report
    if reading is None or reading.power_w is None or not radios_w:
        return reading
    modelled_w = (reading.modelled_power_w or 0.0) + radios_w
    return replace(reading, power_w=reading.power_w + radios_w, modelled_power_w=modelled_w)

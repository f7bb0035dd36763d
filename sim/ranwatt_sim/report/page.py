"""The simulator's HTML pages, whose footer says which figures are fitted and which are modelled."""

from collections.abc import Sequence
from typing import Final

from ranwatt_common import page

_FOOTER: Final = (
    "Every figure is simulated. The host's idle and uplink power are fitted to srsLTE measurements by "
    "Ayala-Romero, Khalid, Garcia-Saavedra, Costa-Perez and Iosifidis; its downlink power and the amplifier "
    "are modelled, as are the users. The day's hourly load is CTTC's, from an LTE cell in Barcelona."
)


def render(
    title: str,
    introduction: str,
    sections: Sequence[page.PageTable | page.Picture],
    headline: page.Headline | None = None,
    footnote: str = "",
) -> str:
    return page.render(title, introduction, sections, f"{_FOOTER} {footnote}".strip(), headline)

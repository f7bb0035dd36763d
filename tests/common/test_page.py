import pytest

from ranwatt_common.page import Headline, render


@pytest.mark.parametrize(
    ("figures", "sentence"),
    [
        (
            (0.213, 1.8e7, 0.934, False),
            "21.3 % of the energy saved (5.00 kWh); users kept 93 % of their speed.",
        ),
        ((0.05, 360, None, True), "5.0 % of the modelled energy saved (0.100 Wh); users' speed is unknown."),
        ((None, None, 1, False), "The saving is unknown; users kept 100 % of their speed."),
    ],
)
def test_a_headline_calls_modelled_watts_modelled_and_unknown_figures_unknown(figures, sentence):
    assert str(Headline(*figures)) == sentence


def test_a_page_opens_with_its_headline():
    page = render("Title", "Introduction", [], headline=Headline(0.2, 3.6e6, 0.9, False, "<site>"))
    places = [page.index(text) for text in ("20.0 %", "1.00 kWh", "90 %", "&lt;site&gt;", "Introduction")]
    assert places == sorted(places)

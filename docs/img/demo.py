"""Draws the README's picture, ``demo.png``: the demo's site under its headline. It takes no arguments."""

import threading
from pathlib import Path

from rich.progress import Progress

from ranwatt_sim.closed_loop.demo import fresh_xapp, site_day
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.scenarios import DAY_PERIODS
from ranwatt_xapp.config import CellConfig

control = CellConfig()
with fresh_xapp(control) as xapp, Progress() as progress:
    site = site_day(Driver(xapp.address, threading.Event()), control.goal, DAY_PERIODS, 0, progress)

print(site.headline)
figure = site.plot()
figure.set_layout_engine("constrained", rect=(0, 0, 0.99, 0.84))
figure.set_figheight(7.5)
for left, (number, words) in zip((0.045, 0.39, 0.74), site.headline.figures, strict=True):
    figure.text(left, 0.935, number, fontsize=28, fontweight="bold", color="#17643a")
    figure.text(left, 0.9, words, fontsize=12)
figure.text(0.045, 0.86, site.headline.note, fontsize=9, color="#465061")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)

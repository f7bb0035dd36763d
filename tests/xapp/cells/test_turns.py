import time
from concurrent.futures import ThreadPoolExecutor

from ranwatt_xapp.cells.turns import Turns


def test_turns_do_not_overlap():
    turns, events = Turns(patience_s=60), []

    def work(_):
        with turns.take():
            events.append("in")
            time.sleep(0.001)
            events.append("out")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))
    assert events == ["in", "out"] * 40

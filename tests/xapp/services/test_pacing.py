import selectors
import socket
import time

import pytest

from ranwatt_xapp.services import pacing


@pytest.fixture
def paced(closing, monkeypatch):
    """Return a selector that is deaf for a minute, a socket that it reads, and the sleeps that it takes."""
    pacer, (near, far), sleeps_s = closing(pacing.Pacer()), map(closing, socket.socketpair()), []
    pacer.register(near, selectors.EVENT_READ)
    pacer.deaf_until_s = time.monotonic() + 60
    monkeypatch.setattr(pacing.time, "sleep", lambda sleep_s: (sleeps_s.append(sleep_s), far.send(b"x")))
    return pacer, far, sleeps_s


def test_an_idle_loop_sleeps_and_owns_up_to_the_wait(paced):
    pacer, _, sleeps_s = paced
    assert len(pacer.select()) == 1
    assert sleeps_s == [pacer.deaf_for_s]
    assert 30 < pacer.deaf_for_s < 60


def test_a_busy_loop_does_not_sleep(paced):
    pacer, far, sleeps_s = paced
    far.send(b"x")
    assert len(pacer.select()) == 1
    assert (sleeps_s, pacer.deaf_for_s) == ([], 0)


def test_no_sleep_outlasts_the_loop_s_next_timer(paced):
    pacer, _, sleeps_s = paced
    pacer.select(0)
    pacer.select(2)
    assert sleeps_s == [pytest.approx(2, abs=0.01)]


def test_an_operator_s_next_call_is_heard_at_once(paced, monkeypatch):
    pacer, _, sleeps_s = paced
    monkeypatch.setattr(pacing, "_ALERT_S", 60)
    pacer.stay_alert()
    assert pacer.select(0.01) == sleeps_s == []

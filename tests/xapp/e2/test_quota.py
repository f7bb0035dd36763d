import pytest

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.quota import UeQuota
from ranwatt_xapp.e2.transport import NoReply, RequestRefused


class Node:
    def __init__(self, *ues):
        self.percents, self.mute = dict.fromkeys(ues, 100), False
        self.cap = UeQuota(self.send, 4, known=True)

    def send(self, ue, percent):
        if ue not in self.percents:
            raise RequestRefused
        self.percents[ue] = percent
        if self.mute:
            raise NoReply


@pytest.mark.parametrize(
    ("used", "percent"),
    [
        ([(90, 0), (0, 0), (1, 0)], 60),
        ([(45, 0), (45, 0), (0, 0)], 30),
        ([(30, 9), (30, 9), (30, 9)], 20),
        ([(30, 9), (30, 0), (30, 0)], 20),
        ([(2, 90), (2, 0), (2, 0)], 60),
        ([(3, 3)] * 30, 4),
    ],
)
def test_the_share_is_split_among_the_ues_that_compete(used, percent):
    node = Node(*range(len(used)))
    node.cap.see(dict(enumerate(used)))
    node.cap.set(0.6)
    assert set(node.percents.values()) == {percent}
    assert node.cap.share == (1 if len(used) == 30 else 0.6)


def test_a_new_ue_makes_the_share_unknown_until_it_is_capped():
    node = Node(1, 2)
    node.cap.see({1: (9, 9)})
    node.cap.set(0.6)
    assert node.cap.see({1: (9, 9), 2: (9, 9)})
    assert node.cap.share is None
    node.cap.set(0.6)
    assert (node.percents, node.cap.share) == ({1: 30, 2: 30}, 0.6)


def test_without_a_list_no_cap_is_set_but_the_old_ones_are_lifted():
    node = Node(1)
    node.cap.see({1: (9, 9)})
    node.cap.set(0.6)
    node.cap.see(None)
    with pytest.raises(RanwattError, match="UEs are not known"):
        node.cap.set(0.3)
    node.cap.set(1.0)
    assert node.percents == {1: 100}
    assert node.cap.lifted


def test_a_ue_that_has_left_needs_no_restoring():
    node = Node(1)
    node.cap.see({1: (9, 9)})
    node.cap.set(0.6)
    node.percents.clear()
    node.cap.see({})
    node.cap.set(1.0)
    assert node.cap.lifted


def test_an_unanswered_cap_is_lifted_all_the_same():
    node = Node(1)
    node.cap.see({1: (9, 9)})
    node.mute = True
    with pytest.raises(NoReply):
        node.cap.set(0.6)
    assert (node.cap.share, node.cap.lifted) == (None, False)
    node.mute = False
    node.cap.set(1.0)
    assert node.percents == {1: 100}

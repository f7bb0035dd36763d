from hypothesis import given
from hypothesis import strategies as st

from ranwatt_xapp.control.sequencing import MAX_OUT_OF_ORDER, Arrival, Sequencer
from tests.xapp.toys import report


def admit(*sequences, sequencer=None, **changes):
    sequencer = sequencer or Sequencer()
    return "".join(sequencer.admit(report(sequence, **changes)).name[0] for sequence in sequences)


def test_new_late_and_repeated():
    assert admit(1, 3, 2, 2, 3, 4, 1) == "NNLRRNR"


@given(st.lists(st.integers(1, 30)))
def test_each_report_is_taken_in_once_in_any_order(sequences):
    taken = [sequence for sequence, kind in zip(sequences, admit(*sequences), strict=True) if kind != "R"]
    assert sorted(taken) == sorted(set(sequences))


def test_an_absurd_number_does_not_leave_the_cell_behind_for_good():
    assert admit(1, 2**64 - 1, *range(2, 9)) == "NN" + "L" * MAX_OUT_OF_ORDER + "N" * (7 - MAX_OUT_OF_ORDER)


def test_a_node_that_counts_from_one_again_is_still_controlled():
    sequencer = Sequencer()
    admit(*range(1, 20), sequencer=sequencer)
    assert admit(*range(1, 8), sequencer=sequencer, ue_count=5) == "R" * MAX_OUT_OF_ORDER + "N" * (
        7 - MAX_OUT_OF_ORDER
    )
    assert sequencer.reusing_numbers


def test_reports_without_a_number_are_all_new():
    sequencer = Sequencer()
    assert {sequencer.admit(report(0)) for _ in range(3)} == {Arrival.NEW}

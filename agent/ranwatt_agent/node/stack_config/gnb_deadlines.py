"""Works out how much time a gNB has for each slot, from the gNB's own config."""

import math
from dataclasses import dataclass
from typing import Final

from ranwatt_agent.node.stack_config.gnb_cells import cell_sections, is_tdd, spacing_khz
from ranwatt_agent.node.stack_config.gnb_yaml import Section
from ranwatt_common.errors import InputError
from ranwatt_common.nr_setup import SYMBOLS_PER_SLOT

FRAME_US: Final = 10_000.0
RADIOS: Final = ("ru_ofh", "ru_dummy", "ru_sdr")
"""The sections that each describe one kind of radio. A gNB's config has one of them."""
_RADIO_DELAY_US: Final = 1000.0
"""How far an SDR's received samples lag its transmitted ones. A split 7.2 radio's uplink comes sooner."""
_FRONTHAUL_US: Final = 400.0
"""The time that the gNB reserves for packing a slot into Open Fronthaul messages."""
_T1A_MIN_DEFAULTS_US: Final = {"t1a_min_cp_dl": 258, "t1a_min_cp_ul": 285, "t1a_min_up": 85}


@dataclass(frozen=True, slots=True)
class Deadlines:
    """The time that a gNB has to process one slot in each direction, and the CPUs that it has for that."""

    slot_us: float
    downlink_us: float
    """The time from the start of a slot's scheduling until the radio needs that slot's samples."""
    uplink_us: float
    """The time from the end of a received slot until its buffer is overwritten."""
    cores: float = math.inf
    """How many CPUs can work on slots at once."""


def stated_deadlines(downlink_us: float) -> Deadlines:
    """Return a gNB's full deadlines from only the downlink deadline in ``host.slot_deadline_us``.

    The slot's length is then unknown. It is taken to be short, which errs towards a higher clock: a fifth of
    the deadline, as in a TDD cell's default, and at most 500 µs.
    """
    slot_us = min(downlink_us / 5, 500.0)
    return Deadlines(slot_us, downlink_us, max(_uplink_us(downlink_us, slot_us), downlink_us))


def gnb_deadlines(settings: Section) -> Deadlines:
    """Return the slot deadlines of the gNB's cell with the shortest slots.

    The gNB starts on a slot N = ``max_proc_delay`` slots ahead. With slots of length T:

        SDR:          downlink = N T
        split 7.2:    downlink = N T − (400 µs + the largest T1a minimum), each in whole symbols
        dummy radio:  downlink = (N − ``dl_processing_delay``) T

    :raises InputError: naming the file or the setting that is unusable.
    """
    radio = next((name for name in RADIOS if name in settings), None)
    if radio is None:
        raise InputError(
            f"{settings.source} has no {' or '.join(RADIOS)} section, so it is not a gNB's whole config"
        )
    cells = cell_sections(settings)
    ahead_slots = settings.number("expert_phy.max_proc_delay", 5 if is_tdd(cells[0]) else 2)
    slot_us = 1000 * 15 / max(map(spacing_khz, cells))
    downlink_us, scale = ahead_slots * slot_us, 1.0
    if radio == "ru_ofh":
        symbol_us, common = slot_us / SYMBOLS_PER_SLOT, settings["ru_ofh"]
        t1a_us = max(
            cell.over(common).number(key, default_us)
            for cell in common.entries("cells") or [common]
            for key, default_us in _T1A_MIN_DEFAULTS_US.items()
        )
        downlink_us -= symbol_us * (math.floor(_FRONTHAUL_US / symbol_us) + math.ceil(t1a_us / symbol_us))
    elif radio == "ru_dummy":
        downlink_us -= settings.number("ru_dummy.dl_processing_delay", 1) * slot_us
        scale = settings.number("ru_dummy.time_scaling", 1)
    uplink_us = _uplink_us(ahead_slots * slot_us, slot_us)
    if min(downlink_us, uplink_us, scale) <= 0:
        raise InputError(f"{settings.source}: a max_proc_delay of {ahead_slots:g} leaves no time for a slot")
    threads = settings.integer("expert_execution.threads.main_pool.nof_threads", 0) or math.inf
    return Deadlines(scale * slot_us, scale * downlink_us, scale * uplink_us, threads)


def _uplink_us(ahead_us: float, slot_us: float) -> float:
    """Return the uplink's deadline. A slot's buffer is taken at scheduling, and again one frame later."""
    return FRAME_US - ahead_us - slot_us - _RADIO_DELAY_US

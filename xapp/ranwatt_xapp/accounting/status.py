"""A cell's live figures in the form that the operator's service sends."""

from ranwatt_proto.operator_pb2 import CellStatus, MissedLimit, SpeedKept, StandingQueue
from ranwatt_xapp.accounting.live import LiveFigures


def status_of(figures: LiveFigures) -> CellStatus:
    """Return a status that holds only these figures, to be merged into the cell's own."""
    return CellStatus(
        speed={
            link: SpeedKept(mean_share=kept.mean_share, weakest_share=kept.weakest_share)
            for link, kept in figures.speed.items()
        },
        saved_power_w=figures.saved_w.get("estimate"),
        saved_modelled_power_w=figures.saved_w.get("modelled"),
        missed_limits=[
            MissedLimit(key=each.key, link=each.link, limit=each.limit, value=each.value)
            for each in figures.limits
            if each.missed_by
        ],
        ues_lost=figures.ues_lost,
        standing_queue={
            link: StandingQueue(periods=queue.periods, delay_ms=queue.delay_ms)
            for link, queue in figures.standing_queue.items()
        },
    )

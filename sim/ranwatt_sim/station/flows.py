"""File transfers that share one link, simulated from event to event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

FILE_BITS: Final = 8 * 500_000.0
"""The size of every simulated file: the smaller of the two in 3GPP's FTP traffic models."""
GIVE_UP_S: Final = 8.0
"""How long a user waits for a file. Without a limit, an overloaded link's transfers would pile up forever."""
WINDOW_BITS: Final = 8 * 65_536.0
"""The most that TCP keeps queued at the link for one transfer. The sender still holds the rest."""
UNLOADED_DELAY_S: Final = 0.005
"""The one-way delay of a small packet in an empty cell: LTE's design target."""


@dataclass(frozen=True, slots=True)
class Experience:
    """The transfer speeds and the packet delay that one link's users got in one period."""

    speeds_bps: dict[int, float]
    """The speed of each transfer that ended: bits delivered over the time since its request.

    The key is the transfer's number in order of arrival, which is the same under every policy.
    """
    delay_s: float | None
    """The delay of a small packet that joins a UE's queue, averaged over the period and the attached UEs."""


@dataclass(slots=True)
class _Transfer:
    number: int
    ue: int
    start_s: float
    left_bits: float = FILE_BITS


class SharedLink:
    """A link under processor sharing: equal airtime for each UE with data, split evenly among its files.

    speed = r_k / (n · m_k),  for UE k with the rate r_k and m_k transfers, while n UEs have data

    TCP is taken to fill its share at once: slow start and losses are not modelled.
    """

    def __init__(self) -> None:
        self._transfers: list[_Transfer] = []  # The oldest first.
        self._arrived = 0
        self._now_s = 0.0

    @property
    def queued_bits(self) -> float:
        """The bits queued at the base station: up to one TCP window for each transfer under way."""
        return sum(min(transfer.left_bits, WINDOW_BITS) for transfer in self._transfers)

    def run(
        self, duration_s: float, arrivals: Sequence[tuple[float, int]], rates_bps: Sequence[float]
    ) -> tuple[list[float], Experience]:
        """Simulate ``duration_s``, and return the bits delivered to each UE, and the speeds and delay.

        :param arrivals: each new file's time from now in seconds and its UE, in order of time.
        :param rates_bps: the rate that each UE would get alone, or 0 if it is not attached.
        """
        start_s, bits, speeds_bps = self._now_s, [0.0] * len(rates_bps), dict[int, float]()
        waited = 0.0
        for after_s, ue in arrivals:
            waited += self._advance(start_s + after_s, rates_bps, bits, speeds_bps)
            self._transfers.append(_Transfer(self._arrived, ue, self._now_s))
            self._arrived += 1
        waited += self._advance(start_s + duration_s, rates_bps, bits, speeds_bps)
        linked = sum(rate_bps > 0 for rate_bps in rates_bps)
        return bits, Experience(
            speeds_bps, UNLOADED_DELAY_S + waited / duration_s / linked if linked else None
        )

    def _advance(
        self, until_s: float, rates_bps: Sequence[float], bits: list[float], speeds_bps: dict[int, float]
    ) -> float:
        """Serve the transfers up to ``until_s``, adding the results to ``bits`` and ``speeds_bps``.

        Return the queueing delay integrated over that time and summed over the UEs, in s².
        """
        waited = 0.0
        while self._transfers and self._now_s < until_s:
            counts: dict[int, int] = {}
            for transfer in self._transfers:
                counts[transfer.ue] = counts.get(transfer.ue, 0) + 1
            sharing = sum(rates_bps[ue] > 0 for ue in counts) or 1
            speeds = [rates_bps[each.ue] / (sharing * counts[each.ue]) for each in self._transfers]
            ends_s = [
                min(each.start_s + GIVE_UP_S, self._now_s + each.left_bits / speed if speed else float("inf"))
                for each, speed in zip(self._transfers, speeds, strict=True)
            ]
            next_s, going_on = min(until_s, *ends_s), []
            for transfer, speed, end_s in zip(self._transfers, speeds, ends_s, strict=True):
                if speed:
                    before = transfer.left_bits
                    transfer.left_bits = max(before - speed * (next_s - self._now_s), 0.0)
                    bits[transfer.ue] += before - transfer.left_bits
                    queued_bit_s = (_queue_integral(before) - _queue_integral(transfer.left_bits)) / speed
                    waited += queued_bit_s / (speed * counts[transfer.ue])
                if end_s > next_s:
                    going_on.append(transfer)
                else:
                    speeds_bps[transfer.number] = (FILE_BITS - transfer.left_bits) / (
                        end_s - transfer.start_s
                    )
            self._transfers, self._now_s = going_on, next_s
        self._now_s = until_s
        return waited


def _queue_integral(left_bits: float) -> float:
    """Return a transfer's queued bits, integrated over its last ``left_bits``: ∫ min(x, TCP window) dx."""
    queued_bits = min(left_bits, WINDOW_BITS)
    return queued_bits * (left_bits - queued_bits / 2)

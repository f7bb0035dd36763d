"""Which knobs a configured stack really has, and how each is set."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from ranwatt_agent.node.config import GnbConfig, KnobConfig, SliceConfig, SrsenbConfig, Wiring
from ranwatt_agent.node.knobs import Binding, Knobs, fill, run_program
from ranwatt_agent.node.shaper import Shaper
from ranwatt_agent.node.srsran import gnb, srsenb
from ranwatt_agent.node.srsran.console import Console
from ranwatt_agent.node.srsran.gnb_json import GnbDecoder
from ranwatt_common.actions import KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.lte import DL_RATE_BPS, REFERENCE_PRBS, UL_RATE_BPS
from ranwatt_common.messages import Setup

_UNCAPPED: Final = Action(0.0, 28, 1.0, 28, 1.0)
_GAINS_DB: Final = tuple(map(float, range(-19, 1)))
_PRB_SHARES: Final = tuple(tenths / 10 for tenths in range(2, 11))
_LEAST_PRBS: Final = 2


class Wires:
    """The ways to a stack's knobs. Building them touches nothing.

    :raises InputError: naming the key that asks for what this stack cannot do.
    """

    def __init__(self, config: Wiring) -> None:
        self._config, station = config, config.station
        self._knobs: dict[str, KnobConfig] = dict.fromkeys(KNOBS, KnobConfig())
        self._knobs.update(config.knobs.items())
        self.console: Console | None = None
        self.websocket: gnb.WebSocketFeed | None = None
        self.shaper: Shaper | None = None
        if station and station.console:
            output = station.output if isinstance(station, SrsenbConfig) else station.console_log
            self.console = Console(station.console, output)
        if isinstance(station, GnbConfig) and station.websocket:
            decoder = GnbDecoder(station.pci, config.period_ms / 1000)
            self.websocket = gnb.WebSocketFeed(station.websocket, decoder, lambda: self.knobs.forget())

        self._baseline = Action(*(self._baseline_level(knob) for knob in KNOBS))
        self._levels: dict[str, Any] = {knob: (getattr(self._baseline, knob),) for knob in KNOBS}
        self._peaks_bps = self._peaks()
        bindings = [*self._stock_bindings(), *self._user_bindings()]
        for knob, own in self._knobs.items():
            if own.levels and not any(knob in binding.knobs for binding in bindings):
                raise InputError(f"knobs.{knob}: this stack cannot set it, so give console or program")
        bindings = [binding for binding in bindings if len(self._levels[binding.knobs[0]]) > 1]
        try:
            space = ActionSpace(**self._levels, shared_airtime=any(len(b.knobs) > 1 for b in bindings))
        except InputError as error:
            raise InputError(f"knobs.{error}") from None
        self.knobs: Knobs = Knobs(space, self._baseline, bindings)

    def declare(self, initial_safe: tuple[Action, ...] = ()) -> Setup:
        config = self._config
        prbs = config.station.prbs if config.station else None
        space = self.knobs.space
        return Setup(
            config.cell_id, space, config.period_ms, prbs, *self._peaks_bps, self._baseline, initial_safe
        )

    def close(self) -> None:
        for wire in (self.console, self.websocket):
            if wire:
                wire.close()

    def _baseline_level(self, knob: str) -> Any:
        given, station = self._knobs[knob].baseline, self._config.station
        if knob.endswith("airtime") and isinstance(station, GnbConfig) and station.slice:
            if given not in (None, own := station.slice.max_percent / 100):
                raise InputError(f"knobs.{knob}: the baseline of the PRB cap is station.slice.max_percent")
            return own
        return getattr(_UNCAPPED, knob) if given is None else knob_level(knob, given)

    def _peaks(self) -> tuple[float | None, float | None]:
        station = self._config.station
        if not isinstance(station, SrsenbConfig):
            return (station.dl_peak_bps, station.ul_peak_bps) if station else (None, None)
        scale = station.prbs / REFERENCE_PRBS
        return (
            station.dl_peak_bps or scale * DL_RATE_BPS[self._baseline.dl_mcs],
            station.ul_peak_bps or scale * UL_RATE_BPS[self._baseline.ul_mcs],
        )

    def _offer(self, knob: str, default: tuple[float, ...] = ()) -> None:
        baseline = getattr(self._baseline, knob)
        given = self._knobs[knob].levels
        if given and max(given) > baseline:
            raise InputError(f"knobs.{knob}: levels may not exceed the baseline, {baseline:g}")
        levels = {knob_level(knob, level) for level in given or default if level < baseline}
        self._levels[knob] = (*sorted(levels), baseline)

    def _stock_bindings(self) -> list[Binding]:
        station, console, bindings = self._config.station, self.console, []
        if (
            station
            and console
            and station.nominal_gain_db is not None
            and not self._knobs["tx_power_db"].bound
        ):
            nominal_db = station.nominal_gain_db

            def set_gain(level_db: float) -> None:
                if isinstance(station, SrsenbConfig):
                    srsenb.send_setting(console, f"cell_gain {station.rr_cell_id} {nominal_db + level_db:g}")
                else:
                    gnb.set_gain(console, station.tx_ports, nominal_db + level_db)

            floor_db = -nominal_db if isinstance(station, GnbConfig) else -100.0  # A radio's gain ends at 0.
            self._offer("tx_power_db", tuple(level_db for level_db in _GAINS_DB if level_db >= floor_db))
            bindings.append(Binding(("tx_power_db",), set_gain, by_console=True))
        if isinstance(station, GnbConfig) and station.slice and self.websocket:
            self._offer_prb_shares(station.slice, station.prbs)
            cap, check = self.websocket.set_prb_cap, self.websocket.check_prb_cap
            airtimes = ("dl_airtime", "ul_airtime")
            bindings.append(
                Binding(airtimes, partial(cap, station.slice), check=partial(check, station.slice))
            )
        return bindings

    def _offer_prb_shares(self, member: SliceConfig, prbs: int | None) -> None:
        if self._knobs["dl_airtime"].bound or self._knobs["ul_airtime"] != KnobConfig():
            raise InputError("station.slice sets both airtimes at once: give only knobs.dl_airtime.levels")
        least = member.min_percent / 100
        self._offer("dl_airtime", tuple(max(share, least) for share in _PRB_SHARES))
        shares = self._levels["ul_airtime"] = self._levels["dl_airtime"]
        if shares[0] < least:
            raise InputError(f"knobs.dl_airtime: {shares[0]:g} is below station.slice.min_percent")
        if any(abs(100 * share - round(100 * share)) > 1e-6 for share in shares):
            raise InputError("knobs.dl_airtime: the PRB cap takes whole percentages, such as 0.25")
        if shares[0] * (prbs or 24) < _LEAST_PRBS:  # 24 PRBs are 10 MHz at 30 kHz.
            raise InputError(f"knobs.dl_airtime: {shares[0]:g} may leave under {_LEAST_PRBS} of station.prbs")

    def _user_bindings(self) -> list[Binding]:
        bindings = []
        for knob, own in self._knobs.items():
            if own.bound:
                self._offer(knob)
                bindings.append(Binding((knob,), self._setter(knob, own), by_console=bool(own.console)))
        return bindings

    def _setter(self, knob: str, own: KnobConfig) -> Callable[[float], None]:
        folder, console, template = self._config.folder, self.console, own.console or ""
        if program := own.program:

            def run(level: float) -> None:
                run_program([fill(argument, level) for argument in program], folder)

            return run
        if own.shape:
            if knob != "dl_airtime" or self._baseline.dl_airtime != 1:
                raise InputError(f"knobs.{knob}: shape is only for dl_airtime, with a baseline of 1")
            if self._peaks_bps[0] is None:
                raise InputError("knobs.dl_airtime: shape needs station.dl_peak_bps")
            self.shaper = Shaper(own.tc, own.shape, self._peaks_bps[0], folder)
            return self.shaper.set
        if console is None:
            raise InputError(f"knobs.{knob}: console needs station.console")
        send = (
            partial(srsenb.send_setting, console)
            if isinstance(self._config.station, SrsenbConfig)
            else console.set
        )
        return lambda level: send(fill(template, level))


def knob_level(knob: str, value: float) -> float:
    if knob.endswith("mcs"):
        if value not in range(29):
            raise InputError(f"knobs.{knob}: {value:g} is not a whole number from 0 to 28")
        return int(value)
    if knob.endswith("airtime") and not 0 < value <= 1:
        raise InputError(f"knobs.{knob}: {value:g} is not a share above 0 and at most 1")
    return value

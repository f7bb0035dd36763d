"""The settings in a node's TOML file."""

from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from ranwatt_agent.linux.machine import parse_cpus
from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.config import GnbPowerConfig, MeterConfig, PolledMeterConfig, SiteMeterConfig
from ranwatt_common.actions import KNOBS, MAX_MCS
from ranwatt_common.config_file import Address, File, SettingsTable, read_toml, validate
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import AWAKE, CLOCKS, knob_spec
from ranwatt_common.messages import MAX_RATE_BPS, MAX_WAKE_MS, Site
from ranwatt_common.nr_setup import MAX_NR_PRBS, NrSetup
from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.slices import Plmn, SliceTable, Sst

MAX_SLOT_DEADLINE_US: Final = 100_000
UNCAPPED: Final = {knob: knob_spec(knob).high for knob in KNOBS}
"""The default baseline of each of the five radio knobs, at which the knob limits nothing."""
_USUAL_WAKE_MS: Final = {"stop": 20_000, "mute": 1000, "lock": 5000}


def _cpus(text: str) -> str:
    parse_cpus(text)
    return text


Knob = Annotated[str, AfterValidator(lambda name: knob_spec(name).name)]
Files = Annotated[
    tuple[File, ...],
    BeforeValidator(lambda given: (given,) if isinstance(given, str) else given),
    Field(min_length=1),
]
Program = Annotated[tuple[str, ...], Field(min_length=1)]
Rate = Annotated[float, Field(ge=1, le=MAX_RATE_BPS)]


class _Station(SettingsTable):
    pci: int | None = Field(default=None, ge=0, le=1007)
    dl_peak_bps: Rate | None = None
    ul_peak_bps: Rate | None = None
    console: File | None = None
    console_log: File | None = None
    launch: Program | None = None

    @property
    def output(self) -> Path | None:
        """The file that receives the stack's console output, or ``None`` if the node knows of none."""
        return self.console_log or (Path(f"{self.console}.log") if self.launch else None)


class SrsenbConfig(_Station):
    kind: Literal["srsenb"]
    console: File
    report: File = Path("/tmp/enb_report.json")
    prbs: Literal[6, 15, 25, 50, 75, 100] = 50
    rr_cell_id: int = Field(default=1, ge=0, le=255)
    nominal_gain_db: float = Field(default=0.0, ge=-100, le=120)
    gain_from_rr_conf: bool | None = None
    """The user's confirmation that a positive ``nominal_gain_db`` is really the gain in srsenb's rr.conf."""


class SliceConfig(SliceTable):
    plmn: Plmn
    sst: Sst
    exclusive: bool = False
    """Whether no other cell of the gNB has this slice, so that capping the slice affects only this cell."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dedicated_percent:
            raise ValueError(
                "any cap ends a slice's dedicated share until the gNB restarts, so it could not be restored: "
                "give the slice only a minimum, or leave `slice` out"
            )
        return self


class GnbConfig(_Station):
    kind: Literal["gnb"]
    websocket: Address | None = None
    udp: Address | None = None
    slice: SliceConfig | None = None
    prbs: int | None = Field(default=None, ge=1, le=MAX_NR_PRBS)
    nr: NrSetup = NrSetup()
    nominal_gain_db: float | None = Field(default=None, ge=0, le=120)
    tx_ports: tuple[Annotated[int, Field(ge=0, le=63)], ...] = Field(default=(0,), min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.websocket is None) == (self.udp is None):
            raise ValueError("give either websocket (25.10 and OCUDU) or udp (up to 25.04)")
        if self.slice and self.udp:
            raise ValueError("the PRB cap of `slice` needs websocket: the UDP metrics are read-only")
        if self.nominal_gain_db is not None and self.console is None:
            raise ValueError("nominal_gain_db needs console, through which the gain is set")
        if self.launch and self.console is None:
            raise ValueError("launch needs console, through which the node finds the gNB and stops it")
        if self.nr.scs_khz and not self.prbs:
            raise ValueError("nr.scs_khz needs prbs, the carrier's width")
        return self


class KnobConfig(SettingsTable):
    model_config = ConfigDict(extra="allow")  # The knob's actuator reads or refuses any other key.

    levels: tuple[float, ...] | None = None
    baseline: float | None = None
    console: str | None = None
    program: Program | None = None
    shape: str | None = Field(default=None, pattern=r"^[\w.@-]{1,15}$")
    tc: Program = ("tc",)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(way is not None for way in (self.console, self.program, self.shape)) > 1:
            raise ValueError("give only one of console, program and shape")
        template = self.console if self.program is None else " ".join(self.program)
        if template is not None and "{value}" not in template and "{percent}" not in template:
            raise ValueError("write {value} or {percent} where the level goes")
        if self.console is not None and not (self.console.isascii() and self.console.isprintable()):
            raise ValueError("console must be one line of ASCII")
        if self.bound and not self.levels:
            raise ValueError("levels is required")
        return self

    @property
    def bound(self) -> bool:
        return bool(self.console or self.program or self.shape)


class HostConfig(SettingsTable):
    clocks: tuple[Literal["cpu_mhz", "uncore_mhz"], ...] | None = None
    """With an empty list, the node only times the cell's slots, for another cell that has the clocks."""
    process: str | None = Field(default=None, min_length=1)
    cpus: Annotated[str, AfterValidator(_cpus)] | None = None
    gnb_config: Files | None = None
    slot_deadline_us: float | None = Field(default=None, ge=100, le=MAX_SLOT_DEADLINE_US)
    root: File = Path("/")


class SleepConfig(SettingsTable):
    by: Literal["stop", "mute", "lock", "program"]
    covered_by: str | None = None
    cover_on_other_node: bool = False
    wake_ms: int | None = Field(default=None, ge=0, le=MAX_WAKE_MS)
    plmn: Plmn | None = None
    nci: int | None = Field(default=None, ge=0, lt=1 << 36)
    off: Program | None = None
    on: Program | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for by, keys in (("lock", ("plmn", "nci")), ("program", ("off", "on"))):
            if any((getattr(self, key) is None) == (self.by == by) for key in keys):
                raise ValueError(f'by = "{by}" needs {" and ".join(keys)}, and no other method takes them')
        if self.by == "program" and self.wake_ms is None:
            raise ValueError('by = "program" needs wake_ms, the time from `on` until the cell serves')
        return self

    @property
    def expected_wake_ms(self) -> int:
        """The time from the order to wake until the cell serves: ``wake_ms``, or else the method's usual."""
        return _USUAL_WAKE_MS[self.by] if self.wake_ms is None else self.wake_ms


StationConfig = Annotated[SrsenbConfig | GnbConfig, Field(discriminator="kind")]


class ActuationConfig(SettingsTable):
    """The settings needed to set a cell's knobs. The undo journal stores them, so keys keep their meaning."""

    cell_id: str
    period_ms: int = Field(default=1000, ge=20, le=60_000)
    folder: Path = Path()
    """The folder in which the knobs' programs run, which is the folder of the config file."""
    station: StationConfig | None = None
    knobs: dict[Knob, KnobConfig] = {}
    host: HostConfig | None = None
    site_id: str | None = None
    sleep: SleepConfig | None = None

    @model_validator(mode="after")
    def _check_slice(self) -> Self:
        sliced = isinstance(self.station, GnbConfig) and self.station.slice
        if sliced and (self.table("dl_airtime").bound or self.table("ul_airtime") != KnobConfig()):
            raise ValueError("station.slice sets both airtimes at once: give only knobs.dl_airtime.levels")
        return self

    def shares_stack_with(self, other: "ActuationConfig") -> bool:
        """Return whether two cells are of one stack: they name the same console, WebSocket or UDP address."""
        ours, theirs = (
            {
                (key, where)
                for key in ("console", "websocket", "udp")
                if (where := getattr(station, key, None))
            }
            for station in (self.station, other.station)
        )
        return bool(ours & theirs)

    @property
    def site(self) -> Site | None:
        """The cell's place in its site. A lone cell that can sleep is a site of its own name."""
        if self.sleep:
            return Site(self.site_id or self.cell_id, self.sleep.covered_by, self.sleep.expected_wake_ms)
        return None if self.site_id is None else Site(self.site_id)

    def table(self, knob: str) -> KnobConfig:
        return self.knobs.get(knob, KnobConfig())

    @property
    def needs_slack(self) -> bool:
        return self.host is not None or not self.knobs.keys().isdisjoint(CLOCKS)

    @property
    def slot_deadline_us(self) -> float | None:
        return self.host.slot_deadline_us if self.host else None

    @property
    def nr(self) -> NrSetup | None:
        """The settings of a gNB's carrier, or ``None`` for any other station."""
        return self.station.nr if isinstance(self.station, GnbConfig) else None

    @property
    def carrier(self) -> Carrier:
        """The station's carrier, before any MCS baseline or declared peak rate is applied."""
        prbs = self.station.prbs if self.station else None
        return Carrier.nr(prbs, self.nr) if self.nr else Carrier.lte(prbs)

    @property
    def peaks_bps(self) -> tuple[float | None, float | None]:
        """The downlink's and uplink's peak rates in bit/s: as configured, or else from the carrier."""
        station = self.station
        if station is None or not self.carrier.downlink.peak_is_known:
            return (station.dl_peak_bps, station.ul_peak_bps) if station else (None, None)

        dl_bps, ul_bps = (
            self.carrier[link].limited_to(MAX_MCS if mcs is None else mcs).peak_bps
            for link, mcs in (("dl", self.table("dl_mcs").baseline), ("ul", self.table("ul_mcs").baseline))
        )
        return station.dl_peak_bps or dl_bps, station.ul_peak_bps or ul_bps


class Config(ActuationConfig):
    xapp: Address = "127.0.0.1:50051"
    keep_ues: bool = True
    initial_safe: tuple[dict[Knob, float], ...] = ()
    meter: MeterConfig
    amplifier: Amplifier | None = None

    @model_validator(mode="before")
    @classmethod
    def _use_meter_of_site(cls, values: Any) -> Any:
        in_site = isinstance(values, dict) and "site_id" in values
        return {"meter": {"kind": "site"}, **values} if in_site else values

    @model_validator(mode="after")
    def _check_site(self) -> Self:
        if AWAKE in self.knobs or any(AWAKE in levels for levels in self.initial_safe):
            raise ValueError(f"the knob {AWAKE} comes from a [sleep] table, and cannot be named elsewhere")
        needs_site = {
            "sleep.covered_by": self.sleep and self.sleep.covered_by,
            'a meter of kind "site"': self.meter.kind == "site",
            "an empty host.clocks": self.host and self.host.clocks == (),
        }
        for what, given in needs_site.items():
            if given and self.site_id is None:
                raise ValueError(f"{what} needs site_id, the name of the site that this cell joins")
        if self.site and self.site.covered_by == self.cell_id:
            raise ValueError("sleep.covered_by must name another cell")
        return self

    @model_validator(mode="after")
    def _check_sleep(self) -> Self:
        by, station = self.sleep.by if self.sleep else None, self.station
        if by and station is None:
            raise ValueError("[sleep] needs [station]")
        if by == "stop" and not (station and station.launch):
            raise ValueError(
                'sleep.by = "stop" needs station.launch, with which the node starts the stack again. For a '
                'stack that a service manager runs, use by = "program"'
            )
        if by == "stop" and isinstance(self.meter, GnbPowerConfig):
            raise ValueError('a stopped gNB reports no power, so sleep.by = "stop" needs another meter')
        if by == "mute" and not isinstance(station, SrsenbConfig):
            raise ValueError('sleep.by = "mute" is only for srsenb')
        if by == "lock" and not (isinstance(station, GnbConfig) and station.websocket):
            raise ValueError('sleep.by = "lock" is only for a gNB with station.websocket')
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.meter, GnbPowerConfig) and not isinstance(self.station, GnbConfig):
            raise ValueError('a meter of kind "gnb" needs a station of kind "gnb"')
        if (
            self.amplifier
            and isinstance(self.meter, PolledMeterConfig | SiteMeterConfig)
            and self.meter.includes_radio
        ):
            raise ValueError("the meter includes the radio, so [amplifier] would count it twice")
        if self.amplifier and not self.station:
            raise ValueError("[amplifier] needs [station], whose load it models")
        if self.amplifier and not (self.carrier.prbs or self.peaks_bps[0]):
            raise ValueError(
                "[amplifier] on a gNB needs station.prbs and station.nr, or else station.dl_peak_bps, from "
                "which the downlink's airtime follows"
            )
        enb = self.station
        if (
            isinstance(enb, SrsenbConfig)
            and enb.nominal_gain_db > 0
            and not (enb.gain_from_rr_conf and enb.nominal_gain_db <= 30)
        ):
            # srsenb cannot be asked for the gain, and restoring a wrong one would leave the cell overdriven.
            raise ValueError(
                f"station.nominal_gain_db is {enb.nominal_gain_db:g}. For srsenb it is the cell's digital "
                "tx_gain in rr.conf, usually 0, and not the radio's tx_gain in enb.conf. If rr.conf sets no "
                "tx_gain, leave it out. If rr.conf really sets one, up to 30, add gain_from_rr_conf = true"
            )
        return self

    def with_clocks_alone(self) -> Self:
        """Return a copy of a gNB's config that sets only the host's clocks, since the RIC sets the radio."""
        if not (self.needs_slack and isinstance(self.station, GnbConfig)):
            raise InputError('--accept-clocks needs a [host] table, and a [station] of kind "gnb"')
        station = self.station.model_copy(update={"slice": None, "nominal_gain_db": None})
        knobs = {
            knob: table if knob in CLOCKS else KnobConfig(baseline=table.baseline)
            for knob, table in self.knobs.items()
            if knob in (*CLOCKS, *UNCAPPED)
        }
        return self.model_copy(update={"station": station, "knobs": knobs, "initial_safe": (), "sleep": None})


def load_config(path: Path) -> Config:
    """Read the config file of one cell.

    :raises InputError: naming each key that is unusable.
    """
    values = read_toml(path)
    if "cells" in values:
        raise InputError(f"{path} has [[cells]], and this command takes the file of one cell")
    return config_from(values, path)


def config_from(values: dict[str, Any], path: Path, where: str = "") -> Config:
    """Check one cell's settings from the file at ``path``. Relative paths start from that file's folder.

    :raises InputError: naming each key that is unusable, after ``where``.
    """
    beside = {"folder": path.absolute().parent}
    return validate(Config, beside | values, f"{path}: {where}", beside)

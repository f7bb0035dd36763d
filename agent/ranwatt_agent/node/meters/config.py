"""The settings in a node's ``[meter]`` table, for each kind of meter."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ranwatt_agent.linux.rapl import POWERCAP
from ranwatt_common.config_file import Address, File, SettingsTable


class RaplConfig(SettingsTable):
    kind: Literal["rapl"]
    dram: bool = True
    root: File = POWERCAP


class PolledMeterConfig(SettingsTable):
    includes_radio: bool = False
    interval_ms: int | None = Field(default=None, ge=10, le=60_000)


class Gpm8213Config(PolledMeterConfig):
    kind: Literal["gpm8213"]
    device: File | None = None
    baud: int = Field(default=9600, ge=1200, le=115_200)
    address: Address | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.device is None) == (self.address is None):
            raise ValueError('give either device, such as "/dev/ttyACM0", or address, such as "meter:23"')
        return self


class PrometheusConfig(PolledMeterConfig):
    kind: Literal["prometheus"]
    url: str = Field(pattern=r"^https?://")
    query: str = Field(min_length=1)


class GnbPowerConfig(SettingsTable):
    kind: Literal["gnb"]
    host: str | None = Field(default=None, min_length=1)
    """The name or address of the gNB's machine, if a tunnel or a proxy hides it from the node."""


class CpuTimeConfig(SettingsTable):
    kind: Literal["cpu_time"]
    process: str = "srsenb"
    idle_w: float = Field(gt=0)
    core_w: float = Field(gt=0)


class SiteMeterConfig(SettingsTable):
    """Stands for the meter that another node of the site reads."""

    kind: Literal["site"]
    includes_radio: bool = False


MeterConfig = Annotated[
    RaplConfig | Gpm8213Config | PrometheusConfig | GnbPowerConfig | CpuTimeConfig | SiteMeterConfig,
    Field(discriminator="kind"),
]

"""The xApp descriptor, which tells the O-RAN SC RIC the xApp's ports and the messages to route to it."""

from importlib.metadata import version
from typing import Any, Final

from ranwatt_common.addresses import split_address
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.e2.osc.rest import APP_NAME
from ranwatt_xapp.e2.osc.rmr import MAX_FRAME_BYTES

_MESSAGES: Final = {
    "rxMessages": ["RIC_INDICATION", "RIC_CONTROL_ACK", "RIC_CONTROL_FAILURE", "RIC_HEALTH_CHECK_REQ"],
    "txMessages": ["RIC_CONTROL_REQ", "RIC_HEALTH_CHECK_RESP"],
    "policies": [],
}


def describe(config: RicConfig, http_port: int, rmr_port: int) -> dict[str, Any]:
    """Return the running xApp's descriptor: its name, its ports, and its settings under ``controls``."""

    def port(name: str, number: int, description: str) -> dict[str, Any]:
        return {"name": name, "container": APP_NAME, "port": number, "description": description}

    ports = [
        port("http", http_port, "Health, configuration, metrics and subscriptions' outcomes"),
        port("rmrdata", rmr_port, "Indications and replies to controls") | _MESSAGES,
    ]
    if config.rmr_routes:
        ports.append(port("rmrroute", split_address(config.rmr_routes)[1], "Route tables"))
    return {
        "name": APP_NAME,
        "version": version("ranwatt"),
        "messaging": {"ports": ports},
        "rmr": {"protPort": f"tcp:{rmr_port}", "maxSize": MAX_FRAME_BYTES, "numWorkers": 1, **_MESSAGES},
        "controls": config.model_dump(mode="json", exclude_unset=True, exclude_none=True),
    }

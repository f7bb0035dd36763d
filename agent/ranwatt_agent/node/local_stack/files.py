"""Finds and reads the config files with which the stack on this host was started.

Paths lead through ``/proc``, and so into any container.
"""

import os
from pathlib import Path

from ranwatt_agent.linux.tasks import arguments, changed_since_start, file_of
from ranwatt_agent.node.config import ActuationConfig, GnbConfig
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_agent.node.stack_config.files import ConfigFile, read_file
from ranwatt_agent.node.stack_config.gnb_yaml import Section, config_files, gnb_settings
from ranwatt_agent.node.stack_config.srsenb import EnbSettings, split_arguments, standard_places
from ranwatt_common.addresses import is_loopback
from ranwatt_common.errors import InputError


def running_gnb_settings(config: ActuationConfig) -> Section:
    """Return the gNB's config: from ``host.gnb_config``, or else from its process on this host.

    :raises RanwattError: with the reason why the config is unknown.
    """
    station = config.station
    assert isinstance(station, GnbConfig)
    if config.host and config.host.gnb_config:
        return gnb_settings([read_file(path) for path in config.host.gnb_config])
    if not (config.needs_slack or is_loopback(station.websocket or station.udp or "")):
        raise InputError("the gNB may be on another host")
    words = arguments(pid := stack_pid(config))
    if not (names := config_files(words)):
        raise InputError(f"process {pid} was started without -c FILE")
    return gnb_settings([_read_unchanged(pid, name) for name in names], words)


def running_srsenb_settings(pid: int) -> EnbSettings:
    words = arguments(pid)
    return EnbSettings(srsenb_file(pid, split_arguments(words)[0] or "", "enb.conf"), words)


def srsenb_file(pid: int, name: str, standard_name: str) -> ConfigFile:
    """Return one of a running srsenb's files, looked for as srsenb does: as named, then in its folders."""
    variables = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    home = next((each.removeprefix("HOME=") for each in variables if each.startswith("HOME=")), "/root")
    places = (name, *standard_places(standard_name, home))
    return _read_unchanged(pid, next((each for each in places if file_of(pid, each).is_file()), name))


def _read_unchanged(pid: int, name: str) -> ConfigFile:
    path = file_of(pid, name)
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise InputError(f"{name} is not a file that this user can read")
    if changed_since_start(pid, path):
        raise InputError(f"{path.name} was changed after the stack had started")
    return read_file(path)._replace(path=Path(name))

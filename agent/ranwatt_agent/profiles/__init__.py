"""Reads and writes profiles: tables of a program's perf counters over time, for many runs."""

from ranwatt_agent.profiles.profile import Profile, Run
from ranwatt_agent.profiles.table import metadata_path, read_profile, read_profiles, write_profile

__all__ = ["Profile", "Run", "metadata_path", "read_profile", "read_profiles", "write_profile"]

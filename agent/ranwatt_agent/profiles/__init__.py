"""Profiles: a workload's counters over time, in the table that `profile` writes and `fit` reads."""

from ranwatt_agent.profiles.profile import Profile, Run
from ranwatt_agent.profiles.table import metadata_path, read_profile, read_profiles, write_profile

__all__ = ["Profile", "Run", "metadata_path", "read_profile", "read_profiles", "write_profile"]

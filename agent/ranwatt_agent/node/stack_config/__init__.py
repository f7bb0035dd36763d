"""Reads the config files of srsenb and of a gNB, by each stack's own rules and defaults."""

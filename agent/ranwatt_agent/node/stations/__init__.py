"""Reads the metrics of a running base station (srsenb or a gNB), and sends it commands."""

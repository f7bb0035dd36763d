"""Reads the metrics of a srsRAN Project or OCUDU gNB, and sends it commands."""

"""Launches srsRAN 4G's srsenb, reads its metrics, and keeps its report file small."""

"""Computes from the stored periods what a cell used, served and saved, for ``report`` and for the metrics."""

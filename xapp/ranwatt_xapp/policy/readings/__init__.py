"""Turns a cell's raw reports into readings that a model can learn from."""

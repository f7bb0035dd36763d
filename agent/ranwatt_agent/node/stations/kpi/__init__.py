"""Turns the per-UE metrics of srsenb or a gNB into the cell's Report for each period."""

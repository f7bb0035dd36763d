"""The simulator's results as text tables, plots and self-contained HTML pages."""

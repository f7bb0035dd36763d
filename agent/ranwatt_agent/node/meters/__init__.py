"""Sources of power readings, behind one interface."""

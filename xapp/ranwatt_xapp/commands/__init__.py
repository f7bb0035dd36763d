"""The commands of ``ranwatt-xapp``."""

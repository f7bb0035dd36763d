"""The commands of ``ranwatt-sim``. They import what is heavy only once they run."""

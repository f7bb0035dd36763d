"""``ranwatt-agent calibrate``: an experiment on how each knob changes a cell's power and users' speed."""

"""``ranwatt-agent calibrate``: what each knob does to power and to the users."""

"""How close a stack comes to its slot deadline, and the timing of threads and functions from outside."""

"""Emulators: the simulated cell behind the interfaces of real stacks and a real meter, oddities included."""

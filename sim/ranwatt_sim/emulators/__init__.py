"""The simulated cell behind the interfaces of real stacks and a real meter, with their quirks."""

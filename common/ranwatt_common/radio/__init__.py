"""What a carrier can carry, and the speed that its users get."""

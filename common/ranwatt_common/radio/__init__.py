"""The rates of a radio link, and the download speed that its users get."""

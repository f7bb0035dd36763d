"""What a cell used, served and saved, from its stored periods."""

"""Users who download and upload files, and so feel how fast the cell is."""

"""Reading and writing CSV tables, such as exported reports."""

"""What the xApp keeps, in SQLite or PostgreSQL: every period of every cell, and operators' orders."""

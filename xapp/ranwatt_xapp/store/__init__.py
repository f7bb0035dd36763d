"""The xApp's database, in SQLite or PostgreSQL. It holds every cell's periods, and operators' overrides."""

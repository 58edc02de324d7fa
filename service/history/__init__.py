"""What happened at a site, in one SQLite file. Reading it needs only the bare install."""

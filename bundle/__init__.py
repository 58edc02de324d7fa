"""The bundle format: its schema, and reading and checking it. Internal."""

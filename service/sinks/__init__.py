"""Where records go. Each sink is one file with an `open_sink`, named by an option in ../options.py."""

"""The connection to a broker, and the topics that Home Assistant discovers."""

"""Rules in the config, and the alerts that they raise."""

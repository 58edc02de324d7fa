"""Where answers go. Each output is one file behind the `Output` protocol."""

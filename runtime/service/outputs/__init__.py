"""Where answers go. Each output is one file that extends `Output`."""

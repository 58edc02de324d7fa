"""The commands that look at a bundle or a machine: build, inspect and doctor."""

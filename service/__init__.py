"""A site that stays up: its config, reloads, state, inputs and sinks."""

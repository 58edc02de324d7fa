"""AnyDA: one set of weights, trained at every width, depth and resolution."""

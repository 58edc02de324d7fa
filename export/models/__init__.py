"""The models that people bring, each turned into variants: one network at one size."""

"""Object detectors into bundles."""

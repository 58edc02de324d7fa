"""From results to events. Nothing here reads a real clock or has a side effect."""

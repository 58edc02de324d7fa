"""The HTTP server and its routes: the live view, health, metrics and requests to classify."""

"""What each release stored and answered, in a folder named after its commit. Nothing here is ever removed."""

"""`calibrate`: lower precisions, honest scores and an operating point for a bundle."""

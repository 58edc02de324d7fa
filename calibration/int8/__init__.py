"""A gear in INT8, in a form for each kind of device."""

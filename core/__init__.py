"""What every layer shares. Internal; programs use `gearshift.runtime`."""

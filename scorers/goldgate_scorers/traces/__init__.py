"""Reading the runs that other tools recorded."""

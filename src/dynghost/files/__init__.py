"""Arrays in and out of every format. Knows nothing of imaging."""

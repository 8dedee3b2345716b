"""Finding a rig's faults: each is a term of one likelihood, which it must raise clearly."""

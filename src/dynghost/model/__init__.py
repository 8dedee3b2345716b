"""What is assumed: buckets = A(t) · x(t) + offset + noise, with a prior on the scene x."""

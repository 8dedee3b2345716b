"""The live view: buckets from a pipe, a file or a simulated rig, to a browser."""

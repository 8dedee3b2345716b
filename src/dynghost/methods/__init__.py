"""Reconstruction methods: buckets and patterns in, frames out."""

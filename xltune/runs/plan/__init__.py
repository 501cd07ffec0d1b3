"""Flags and stored runs to one frozen plan. Nothing here imports TensorFlow."""

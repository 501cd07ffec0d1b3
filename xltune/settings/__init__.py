"""Flags, as frozen and checked dataclasses. Nothing here imports TensorFlow."""

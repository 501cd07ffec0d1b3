"""Encoders, students and their losses as plain functions of named weights; checkpoints in and out."""

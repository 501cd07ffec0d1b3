"""Run folders: what they record, and their checkpoints."""

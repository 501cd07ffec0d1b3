"""The files that stages write for people and for other programs."""

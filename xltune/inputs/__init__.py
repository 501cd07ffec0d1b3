"""The data that a plan names: as text, and tokenised."""

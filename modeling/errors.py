"""The error that this package raises for a user's mistake."""


class ModelError(Exception):
    """A checkpoint, config or vocabulary cannot be used. The message names it and gives the remedy."""

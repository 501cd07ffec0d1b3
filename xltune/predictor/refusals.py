"""The errors that users see, and the limits of a request to the server."""

MOST_BYTES, MOST_TEXTS = 1_000_000, 1000


class UserError(Exception):
    """A mistake in the user's data, model or options. The message names the place, the value and the remedy."""


class BadArgument(UserError, ValueError):
    """Such a mistake in a call of a predictor's method."""

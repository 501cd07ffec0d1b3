"""The errors that users see."""


class UserError(Exception):
    """A mistake in the user's data, model or options. The message names the place, the value and the remedy."""


class BadArgument(UserError, ValueError):
    """Such a mistake in a call of a predictor's method."""

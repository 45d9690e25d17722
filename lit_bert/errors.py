"""The error that the command line reports without a traceback."""


class UserError(ValueError):
    """A mistake in the options or the input. The message names the cause, and the remedy if any."""


class ResourceError(UserError):
    """A lack of the machine's, such as a full disk. It says nothing about the input."""

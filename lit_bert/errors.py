"""The errors that the command line reports without a traceback."""


class UserError(ValueError):
    """A mistake in the options or the input. The message names the cause, and the remedy if any."""


class ResourceError(UserError):
    """A system resource ran out or is in use, such as disk space. The input is not at fault."""


class DamagedFileError(UserError):
    """A stored file does not hold what was written to it."""

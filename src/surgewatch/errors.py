"""The error that users can fix themselves."""


class InputError(ValueError):
    """Bad usage or input. The message names the file, the place and the cause."""

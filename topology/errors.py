"""The one exception that means "the input is wrong", whichever layer finds it."""


class InputError(ValueError):
    """Bad input. The message is fit to show to the user as it is."""


class NotFound(InputError):
    pass


class ServerError(InputError):
    """The Berth that was named is down, slow or something else, or refuses the token."""

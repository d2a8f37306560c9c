"""The one error that users are meant to see. It lives in the lowest layer so all can raise it."""


class InputError(Exception):
    """Bad input. The message names the cause and the cure; commands print it and exit 2."""

"""The error that users see as one message, without a traceback."""


class UserError(Exception):
    """Something is wrong with the user's files or settings. The message says what to do."""

"""Failures that are the user's to resolve, as opposed to bugs."""


class SuperResolutionError(ValueError):
    """Something is wrong with the input or the request. The message is one line: the cause, then what to do."""


class TooLargeError(SuperResolutionError):
    """The job needs more memory than the computer has free."""


class SuperResolutionWarning(UserWarning):
    """Something was assumed, corrected or left undone that bears on how the result may be used."""

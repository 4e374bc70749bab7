"""The errors that users see. Their text is complete: no traceback is needed to act on one."""


class ArchError(ValueError):
    """A list, declaration or toolkit that cannot be used. Commands exit with status 2."""


class NotServedError(ArchError):
    """No entry of the list serves a source that has to be built. Commands exit with status 1."""

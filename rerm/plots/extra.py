"""Importing this fails with advice if Matplotlib is missing."""

from rerm.errors import RermError


class MissingExtraError(RermError, ImportError):
    pass


try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise MissingExtraError("rerm.plots needs an extra: pip install 'rerm[plot]'.") from error

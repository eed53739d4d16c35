"""The errors that rerm raises."""

from rerm.compatibility import public


@public
class RermError(Exception):
    """The base of every error that rerm raises."""


@public
class InputError(RermError, ValueError):
    """An argument cannot be used. The message names it and says what to change."""


@public
class DeclarationError(InputError):
    """A threat does not describe a set that rerm can work with."""


@public
class OutsideSetError(InputError):
    """A row does not lie in its own perturbation set."""


@public
class FormatError(InputError):
    """A file is damaged, ambiguous, too large, or of a format version that is too new."""


@public
class ResourceError(RermError, OSError, RuntimeError):
    """The machine let a job down: a worker process was killed, or the temporary folder is full."""


@public
class DeclarationWarning(UserWarning):
    """A threat is valid, but most likely declares a smaller set than was meant."""


@public
class SolverError(RermError):
    """A solver failed where there is no "unknown" to fall back on."""

"""The errors that rerm raises."""


class RermError(Exception):
    """The base of every error that rerm raises."""


class InputError(RermError, ValueError):
    """An argument cannot be used. The message names it and says what to change."""


class DeclarationError(InputError):
    """A threat does not describe a set that rerm can work with."""


class OutsideSetError(InputError):
    """A row does not lie in its own perturbation set."""


class FormatError(InputError):
    """A file is damaged, ambiguous, too large, or of a format version that is too new."""


class ResourceError(RermError, OSError, RuntimeError):
    """The machine let a job down: a worker process was killed, or the temporary folder is full."""


class DeclarationWarning(UserWarning):
    """A threat is valid, but most likely declares a smaller set than was meant."""


class SolverError(RermError):
    """A solver failed where there is no "unknown" to fall back on."""

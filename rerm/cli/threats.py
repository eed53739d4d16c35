"""From flags and threat files to a perturbation set. CVXPY is imported only if there is one."""

import functools
import operator
import re
import sys
import traceback
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import rerm
from rerm.cli.commands import CommonFlags
from rerm.cli.flags import NormFlags, SetFlags, given
from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import DeclarationError, InputError, RermError
from rerm.formats.data.cells import level_finder

_EXAMPLES = {
    "threat": (
        "`def threat(z, x): return [cp.norm(z - x, 2) <= 0.1]` or `threat = rerm.Ball(0.1, 2)`"
    ),
    "cost": "`def cost(z, x): return cp.norm1(z - x)`",
}


class _LocatedError(DeclarationError):
    """It names the user's file already."""


@contextmanager
def open_threat(
    radius: float | None, flags: CommonFlags, features: Features | None, classes: Sequence[Any] = ()
) -> Iterator[Any]:
    """Yield the intersection of the ball and the other sets that were given, or else None."""
    if radius is None and given(flags.norm):
        raise InputError("--p and --scale describe a ball. Add --radius, or leave them out.")
    ball = None
    if radius is not None:
        p = 2 if radius == 0 and flags.norm.p is None else require_p(flags.norm, "--radius")
        ball = rerm.Ball(radius, p, scale=scale_of(flags.norm, features))
    with open_sets(flags.sets, features, classes, ball) as threat:
        yield threat


@contextmanager
def open_sets(
    sets: SetFlags, features: Features | None, classes: Sequence[Any], ball: Any = None
) -> Iterator[Any]:
    """Yield the intersection of the threat file's set, `ball` and the flags' sets, or None."""
    parts = [ball, *_sets_of(sets, () if features is None else features.names or ())]
    with nullcontext() if sets.threat is None else _open_threat_file(sets.threat) as declared:
        chosen = [part for part in (declared, *parts) if part is not None]
        threat = functools.reduce(operator.and_, chosen) if chosen else None
        if sets.moving_classes:
            moving = _classes(sets.moving_classes, classes)
            threat = rerm.ByClass(
                dict.fromkeys(moving, rerm.Bounds() if threat is None else threat)
            )
        yield threat


@contextmanager
def open_cost(path: str | None, norm: NormFlags, features: Features | None) -> Iterator[Any]:
    """Yield the keywords that say what a change costs: `cost`, or `p` and `scale`, or none."""
    if path is not None and given(norm):
        raise InputError("--cost and --p each say what a change costs. Pass only one of them.")
    if path is not None:
        with _open_definition(path, "cost") as cost:
            yield {"cost": cost}
    elif given(norm):
        yield {"p": require_p(norm, "--scale"), "scale": scale_of(norm, features)}
    else:
        yield {}


def require_threat(radius: float | None, sets: SetFlags) -> None:
    if radius is None and not given(sets).keys() - {"moving_classes"}:
        raise InputError(
            "Say what the adversary may do, as in --radius 0.1 --p inf or --threat threat.py. "
            "For no adversary, pass --radius 0."
        )


def require_p(norm: NormFlags, purpose: str) -> float:
    if norm.p is None:
        raise InputError(f"{purpose} needs a norm. Add --p 1, --p 2 or --p inf.")
    return norm.p


def scale_of(norm: NormFlags, features: Features | None) -> Any:
    """Return each feature's unit, from lists such as "age=10,income=500"."""
    if not norm.scale:
        return None
    if features is None:
        raise InputError("--scale needs to know the features. Add --model or --data.")
    keys, units = [], []
    for entry in (entry for text in norm.scale for entry in re.split(r"(?<=[\d.]),", text)):
        name, _, unit = entry.rpartition("=")
        try:
            units.append(float(unit if name else ""))
        except ValueError:
            raise InputError(f"--scale takes FEATURE=UNIT, as in age=10, not {entry!r}.") from None
        keys.append(_feature(name, features.names or ()))
    return features.align("--scale", keys, units, default=1.0)  # type: ignore[arg-type]


def _sets_of(sets: SetFlags, names: Sequence[Hashable]) -> Iterator[Any]:
    if sets.bounds is not None:
        yield rerm.Bounds(*sets.bounds)
    if sets.relative is not None:
        yield rerm.Relative(sets.relative)
    if sets.frozen:
        yield rerm.Frozen(_features(sets.frozen, names))
    if sets.only:
        yield rerm.Only(_features(sets.only, names))
    if sets.increase_only:
        yield rerm.IncreaseOnly(_features(sets.increase_only, names))
    if sets.decrease_only:
        yield rerm.DecreaseOnly(_features(sets.decrease_only, names))
    if sets.integer:
        yield rerm.Integer(_features(sets.integer, names))
    for group in sets.one_hot or ():
        yield rerm.OneHot(_features([group], names))


def _classes(lists: list[str], classes: Sequence[Any]) -> list[Any]:
    """Return the classes in lists such as "bad,doubtful". A label may itself hold a comma."""
    if not classes:
        raise InputError("--moving-classes needs to know the classes. Add --model or --data.")
    find, found = level_finder(classes, loosely=True), []
    for label in (
        key for text in lists for key in (text.split(",") if find(text) is None else [text])
    ):
        if (class_ := find(label)) is None:
            raise InputError(
                f"--moving-classes names {label!r}, but the classes are {abbreviate(classes)}."
            )
        found.append(class_)
    return found


def _features(lists: list[str], names: Sequence[Hashable]) -> list[str | int]:
    split = ([text] if text in names else text.split(",") for text in lists)
    return [_feature(key, names) for keys in split for key in keys]


def _feature(key: str, names: Sequence[Hashable]) -> str | int:
    """Return a feature's name or position. If a name is a number, the name wins."""
    if key in names:
        return key
    key = key.strip()
    return int(key) if key not in names and re.fullmatch(r"-?[0-9]{1,18}", key) else key


@contextmanager
def _open_threat_file(path: str) -> Iterator[Any]:
    with _open_definition(path, "threat") as threat:
        yield threat if isinstance(threat, rerm.PerturbationSet) else rerm.ConstraintSet(threat)


@contextmanager
def _open_definition(path: str, name: str) -> Iterator[Any]:
    """Yield what a file calls `name`. The job runs inside, since it calls that function."""
    try:
        code = compile(Path(path).read_bytes(), path, "exec")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --{name}.") from error
    except (SyntaxError, ValueError) as error:
        line, text = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise InputError(f"{path}, line {line}: this is not valid Python: {text}.") from None
    module, folder = ModuleType(f"_rerm_{name}"), str(Path(path).resolve().parent)
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    sys.path.append(folder)  # last, so that a neighbour can be imported but shadows nothing
    try:
        with _errors_located_in(path, name):
            exec(code, vars(module))
            if not hasattr(module, name):
                raise InputError(
                    f"{path} does not define `{name}`. Write, for example, {_EXAMPLES[name]}."
                )
            yield getattr(module, name)
    finally:
        sys.modules.pop(module.__name__, None)
        if folder in sys.path:
            sys.path.remove(folder)


@contextmanager
def _errors_located_in(path: str, name: str) -> Iterator[None]:
    """Report an error in the user's code as bad input, with its line, and not as a bug."""
    try:
        yield
    except _LocatedError:
        raise
    except (Exception, SystemExit) as error:  # a `sys.exit(0)` must not pass for success
        cause: BaseException | None = error
        while cause is not None and (line := _line_in(path, cause)) is None:
            cause = cause.__cause__
        if cause is not None:
            text = error if isinstance(error, RermError) else f"{type(error).__name__}: {error}"
            raise _LocatedError(f"{path}, line {line}: {text}") from error
        # With both files open, a cost's errors are known by the name that they give it.
        is_about_cost = "the cost " in str(error).lower()
        if isinstance(error, DeclarationError) and is_about_cost == (name == "cost"):
            raise _LocatedError(f"{path}: {error}") from error
        raise


def _line_in(path: str, error: BaseException) -> int | None:
    """Return the innermost line of the file that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == path]
    return lines[-1] if lines else None

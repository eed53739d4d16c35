"""From flags to a perturbation set. CVXPY is imported only once there is one to build."""

import functools
import operator
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import rerm
from rerm.cli.flags import NormFlags, SetFlags
from rerm.cli.groups import given
from rerm.cli.threat_file import open_threat_file
from rerm.data.features import Features
from rerm.errors import InputError


def require_threat(radius: float | None, sets: SetFlags) -> None:
    if radius is None and not given(sets):
        raise InputError(
            "Say what the adversary may do, as in --radius 0.1 --p inf or --threat threat.py. "
            "For no adversary, pass --radius 0."
        )


def require_p(norm: NormFlags, purpose: str) -> float:
    if norm.p is None:
        raise InputError(f"{purpose} needs a norm. Add --p 1, --p 2 or --p inf.")
    return norm.p


def ball_of(radius: float | None, norm: NormFlags, features: Features | None) -> Any:
    if radius is None:
        if given(norm):
            raise InputError("--p and --scale describe a ball. Add --radius, or leave them out.")
        return None
    p = 2 if radius == 0 and norm.p is None else require_p(norm, "--radius")
    return rerm.Ball(radius, p, scale=scale_of(norm, features))


def scale_of(norm: NormFlags, features: Features | None) -> Any:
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
    return features.align("--scale", keys, units, default=1)  # type: ignore[arg-type]


@contextmanager
def open_threat(ball: Any, sets: SetFlags, features: Features | None) -> Iterator[Any]:
    """Yield what the ball, the file and the other flags all allow; None if there are none."""
    names = () if features is None else features.names or ()
    parts = [ball, *_sets_of(sets, names)]
    with nullcontext() if sets.threat is None else open_threat_file(sets.threat) as declared:
        chosen = [part for part in (declared, *parts) if part is not None]
        yield functools.reduce(operator.and_, chosen) if chosen else None


def _sets_of(sets: SetFlags, names: Sequence[Hashable]) -> Iterator[Any]:
    if sets.bounds is not None:
        yield rerm.Bounds(*sets.bounds)
    if sets.relative is not None:
        yield rerm.Relative(sets.relative)
    if sets.frozen:
        yield rerm.Frozen(_features(sets.frozen, names))
    if sets.increase_only:
        yield rerm.IncreaseOnly(_features(sets.increase_only, names))
    if sets.decrease_only:
        yield rerm.DecreaseOnly(_features(sets.decrease_only, names))
    if sets.integer:
        yield rerm.Integer(_features(sets.integer, names))
    for group in sets.one_hot or ():
        yield rerm.OneHot(_features([group], names))


def _features(lists: list[str], names: Sequence[Hashable]) -> list[str | int]:
    split = ([text] if text in names else text.split(",") for text in lists)
    return [_feature(key, names) for keys in split for key in keys]


def _feature(key: str, names: Sequence[Hashable]) -> str | int:
    if key in names:
        return key
    key = key.strip()
    return int(key) if key not in names and re.fullmatch(r"-?[0-9]{1,18}", key) else key

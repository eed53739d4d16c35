"""Proofs, attacks and robust linear models from a threat declared in CVXPY.

The names here, `rerm.datasets` and `rerm.plots` are the public API. Each loads on first use, since
CVXPY and scikit-learn take seconds to import.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rerm import datasets as datasets
    from rerm import plots as plots
    from rerm.certify.certificate import Certificate as Certificate
    from rerm.certify.certifier import certify_model as certify_model
    from rerm.certify.claims import ClaimVerdicts as ClaimVerdicts
    from rerm.certify.claims import verify_claims as verify_claims
    from rerm.certify.claims import verify_radii as verify_radii
    from rerm.certify.model import LinearModel as LinearModel
    from rerm.certify.radii import Radii as Radii
    from rerm.certify.radii import certified_radius as certified_radius
    from rerm.certify.ranges import PredictionBounds as PredictionBounds
    from rerm.certify.ranges import prediction_bounds as prediction_bounds
    from rerm.certify.verification import Verification as Verification
    from rerm.certify.verification import verify_certificate as verify_certificate
    from rerm.errors import DeclarationError as DeclarationError
    from rerm.errors import DeclarationWarning as DeclarationWarning
    from rerm.errors import FormatError as FormatError
    from rerm.errors import InputError as InputError
    from rerm.errors import OutsideSetError as OutsideSetError
    from rerm.errors import RermError as RermError
    from rerm.errors import ResourceError as ResourceError
    from rerm.errors import SolverError as SolverError
    from rerm.estimators.noise_tolerant import NoiseTolerantClassifier as NoiseTolerantClassifier
    from rerm.estimators.robust import RobustClassifier as RobustClassifier
    from rerm.estimators.robust import RobustRegressor as RobustRegressor
    from rerm.estimators.scoring import robust_scorer as robust_scorer
    from rerm.formats.models.loading import load_model as load_model
    from rerm.oracles.answers import Cut as Cut
    from rerm.oracles.oracle import Minimum as Minimum
    from rerm.oracles.oracle import Oracle as Oracle
    from rerm.oracles.oracle import compile_oracle as compile_oracle
    from rerm.oracles.sets.base import ConstraintSet as ConstraintSet
    from rerm.oracles.sets.base import PerturbationSet as PerturbationSet
    from rerm.oracles.sets.black_box import EvaluationSet as EvaluationSet
    from rerm.oracles.sets.black_box import MembershipSet as MembershipSet
    from rerm.oracles.sets.black_box import SeparationSet as SeparationSet
    from rerm.oracles.sets.black_box import SupportSet as SupportSet
    from rerm.oracles.sets.discrete import Integer as Integer
    from rerm.oracles.sets.discrete import OneHot as OneHot
    from rerm.oracles.sets.finite import ImageTransforms as ImageTransforms
    from rerm.oracles.sets.finite import PointSet as PointSet
    from rerm.oracles.sets.standard import Ball as Ball
    from rerm.oracles.sets.standard import Bounds as Bounds
    from rerm.oracles.sets.standard import DecreaseOnly as DecreaseOnly
    from rerm.oracles.sets.standard import Frozen as Frozen
    from rerm.oracles.sets.standard import IncreaseOnly as IncreaseOnly
    from rerm.oracles.sets.standard import Relative as Relative
    from rerm.solvers.mirror_descent.diagnosis import MarginWarning as MarginWarning
    from rerm.solvers.mirror_descent.theory import noise_sample_size as noise_sample_size
    from rerm.solvers.separation.driver import find_separator as find_separator
    from rerm.solvers.separation.results import Round as Round
    from rerm.solvers.separation.results import Solution as Solution
    from rerm.solvers.separation.results import Witness as Witness

__version__ = "0.1.0"

_MODULES = {
    "certify.certificate": "Certificate",
    "certify.certifier": "certify_model",
    "certify.claims": "ClaimVerdicts verify_claims verify_radii",
    "certify.model": "LinearModel",
    "certify.radii": "Radii certified_radius",
    "certify.ranges": "PredictionBounds prediction_bounds",
    "certify.verification": "Verification verify_certificate",
    "errors": "DeclarationError DeclarationWarning FormatError InputError OutsideSetError "
    "RermError ResourceError SolverError",
    "estimators.noise_tolerant": "NoiseTolerantClassifier",
    "estimators.robust": "RobustClassifier RobustRegressor",
    "estimators.scoring": "robust_scorer",
    "formats.models.loading": "load_model",
    "oracles.answers": "Cut",
    "oracles.oracle": "Minimum Oracle compile_oracle",
    "oracles.sets.base": "ConstraintSet PerturbationSet",
    "oracles.sets.black_box": "EvaluationSet MembershipSet SeparationSet SupportSet",
    "oracles.sets.discrete": "Integer OneHot",
    "oracles.sets.finite": "ImageTransforms PointSet",
    "oracles.sets.standard": "Ball Bounds DecreaseOnly Frozen IncreaseOnly Relative",
    "solvers.mirror_descent.diagnosis": "MarginWarning",
    "solvers.mirror_descent.theory": "noise_sample_size",
    "solvers.separation.driver": "find_separator",
    "solvers.separation.results": "Round Solution Witness",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # a type checker would take these to mean that any name exists
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in ("datasets", "plots"):
            return importlib.import_module(f"rerm.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'rerm' has no attribute {name!r}")
        return getattr(importlib.import_module(f"rerm.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        # `help(rerm)` fetches every name that is listed, which must not fail for want of an extra.
        return [*__all__, "datasets", *["plots"] * bool(importlib.util.find_spec("matplotlib"))]

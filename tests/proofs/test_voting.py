"""The checker counts the vote itself, in floating point and exactly."""

import json

import numpy as np
import pytest

import rerm
from rerm import FormatError, verify_certificate
from rerm.proofs.certificate_file import read_certificate
from rerm.proofs.checker import recheck
from rerm.proofs.rational import recheck_exactly
from tests.voters import BOX, X, Y, svc


@pytest.fixture
def forge(tmp_path):
    """Return the arrays of an honest certificate, and a function that writes changed ones."""
    rerm.certify_model(svc(), X, Y, BOX).save(path := tmp_path / "proof.npz")
    with np.load(path) as file:
        honest = dict(file)

    def write(header=(), **changes):
        fields = json.loads(honest["header"].item()) | dict(header)
        np.savez(path, **honest | changes | {"header": json.dumps(fields)})
        return path

    found = verify_certificate(write(), exact=True)
    assert (found.failures, found.not_exact.tolist()) == ((), [])
    return honest, write


def test_a_lost_duel_is_no_attack_and_no_proof(forge):
    honest, write = forge
    unknown = ~honest["robust"] & ~honest["attacked"]
    row = unknown.argmax()
    assert honest["upper"][row] < 0
    failures = verify_certificate(write(attacked=~honest["robust"]), exact=True).failures
    assert f"Row {row} is called attacked, but its point does not change the vote." in failures
    assert f"Row {row} has a verdict that is false in exact arithmetic." in failures
    assert not verify_certificate(write(robust=~honest["attacked"])).valid


@pytest.mark.parametrize("rule", ["first", "confidence"])
def test_both_arithmetics_elect_as_scikit_learn_does(forge, rule):
    _, write = forge
    far = np.random.default_rng(0).normal(scale=5, size=(5000, 4))
    ties = far[svc().predict(far) != svc(break_ties=True).predict(far)][: len(X)]
    path = write({"voting": rule}, points=ties, attacked=np.ones(len(X), dtype=bool))
    elected = svc(break_ties=rule == "confidence").predict(ties) == Y
    assert elected.any()
    assert (recheck_exactly(document := read_certificate(path))[1] == elected).all()
    assert (recheck(document).is_misclassified == ~elected).all()


def test_a_file_is_about_one_rule_for_equal_votes(forge):
    failures = verify_certificate(forge[1](), model=svc(break_ties=True)).failures
    assert failures == (
        "The model elects a class from its scores by another rule than the file's.",
    )


@pytest.mark.parametrize(
    "header",
    [
        *({"voting": rule} for rule in (None, "last", ["first"], True)),
        {"classes": None},
        {"classes": ["ant", "bee", "cat", "dog"]},
        {"weight_rows": 11},
        {"version": 1},
    ],
    ids=str,
)
def test_duels_cannot_be_passed_off_as_anything_else(forge, header):
    with pytest.raises(FormatError):
        verify_certificate(forge[1](header))


def test_duels_prove_nothing_when_they_are_read_as_scores(forge):
    assert not verify_certificate(forge[1]({"voting": None, "classes": None, "weight_rows": 11}))


def test_the_row_of_zeros_must_be_zeros(forge):
    honest, write = forge
    with pytest.raises(FormatError, match="one duel for each pair"):
        verify_certificate(write(intercept=honest["intercept"] + 1))

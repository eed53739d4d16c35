"""Formulas whose values depend on the types of their columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from tests.models.statsmodels.test_formulas import engine  # noqa: F401

smf = pytest.importorskip("statsmodels.formula.api")

random = np.random.default_rng(0)
GRADES = ["low", "mid", "high"]
DATA = pd.DataFrame(
    {
        "a": random.normal(size=80),
        "edu": pd.Categorical(random.choice(GRADES, 80), GRADES, ordered=True),
        "rank": pd.Categorical(random.integers(1, 4, 80), [3, 1, 2]),
        "band": pd.cut(random.normal(size=80), [-9, 0, 9]),
        "owns": random.uniform(size=80) < 0.5,
        "flag": pd.Categorical(random.uniform(size=80) < 0.5),
        "age": random.integers(18, 70, 80),
    }
)
SIGNAL = 2 * DATA["a"] + 3 * (DATA["edu"] >= "mid") + 2 * (DATA["rank"] == 2) + DATA["owns"] - 3
DATA["y"] = Y = 1 * (SIGNAL + random.logistic(size=80) > 0)
BALL = rerm.Only("a") & rerm.Ball(0.2, np.inf)


def is_right(result, rows):
    return ((result.predict(rows) > 0.5) == Y).to_numpy()


def survives_ball(result):
    return np.all([is_right(result, DATA.assign(a=DATA["a"] + s)) for s in (-0.2, 0.2)], axis=0)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    "term", ["rank", "I(edu >= 'mid')", "I(edu.cat.codes)", "band", "flag + rank:age + owns"]
)
def test_categories_mean_what_they_do_to_predict(term, tmp_path):
    result = smf.logit(f"y ~ a + {term}", DATA).fit(disp=0)
    found, expected = rerm.certify_model(result, DATA, Y, BALL), survives_ball(result)
    assert_array_equal([found.robust, found.attacked], [expected, ~expected])
    assert_array_equal(is_right(result, found.adversarial), expected)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", model=result, X=DATA, y=Y, threat=BALL)


@pytest.mark.parametrize("column", ["rank", "flag", "owns"])
def test_a_level_switches_to_any_other(column):
    result = smf.logit(f"y ~ a + {column}", DATA).fit(disp=0)
    each = [DATA.assign(**{column: DATA[column].iloc[[row] * 80].array}) for row in range(9)]
    expected = np.all([is_right(result, rows) for rows in each], axis=0)
    found = rerm.certify_model(result, DATA, Y, rerm.Only(column))
    assert_array_equal([found.robust, found.attacked], [expected, ~expected])
    assert found.adversarial.dtypes.equals(DATA.dtypes)


@pytest.mark.usefixtures("engine")
def test_other_types_than_the_fits_are_taken_only_if_they_mean_the_same():
    text = DATA.astype({"edu": str, "a": "Float64", "owns": "boolean"}).set_axis([0] * 80)
    for term in ("edu + owns", "I(edu == 'mid')", "I(edu.cat.codes)"):
        result = smf.logit(f"y ~ a + {term}", DATA).fit(disp=0)
        found = rerm.certify_model(result, text, Y.to_numpy(), BALL)
        assert_array_equal(found.robust, survives_ball(result))
    result = smf.logit("y ~ a + I(edu >= 'mid')", DATA).fit(disp=0)
    for rows in (text, DATA.assign(edu=DATA["edu"].cat.reorder_categories(GRADES[::-1]))):
        with pytest.raises(rerm.InputError, match=r"reads .*edu.* otherwise in X's types"):
            rerm.certify_model(result, rows, Y.to_numpy(), BALL)


def test_an_enum_has_its_own_order():
    pl = pytest.importorskip("polars")
    result = smf.logit("y ~ a + I(edu >= 'mid')", DATA).fit(disp=0)
    rows = pl.DataFrame(
        {"a": [*DATA["a"]], "edu": pl.Series([*DATA["edu"]], dtype=pl.Enum(GRADES))}
    )
    found = rerm.certify_model(result, rows, Y.to_numpy(), BALL)
    assert_array_equal(found.robust, survives_ball(result))


@pytest.mark.parametrize(
    ("kind", "term", "safe", "wraps"),
    [
        ("int64", "I(age ** 2)", 1000, 3_100_000_000),
        ("int32", "I(age ** 2)", 1000, 46_400),
        ("int64", "I(age ** 4 / 1e6)", 1000, 55_200),
        ("int16", "I(100 * age)", 10, 330),
        ("int8", "I((age + 20) / 2)", 10, 110),
    ],
)
def test_there_is_no_bound_where_integers_may_wrap_around(kind, term, safe, wraps):
    result, rows = smf.ols(f"y ~ {term}", DATA).fit(), DATA[:3].astype({"age": kind})

    def bounds_and_prediction(age):
        threat = rerm.Only("age") & rerm.IncreaseOnly("age") & rerm.Bounds(upper={"age": age})
        found = rerm.prediction_bounds(result, rows, threat)
        ends = [rows, rows.assign(age=np.array(age, kind))]
        return [found.lower, found.upper], np.sort([result.predict(end) for end in ends], axis=0)

    assert_allclose(*bounds_and_prediction(70 + safe), rtol=1e-3, atol=1e-3)
    (lower, upper), wrapped = bounds_and_prediction(wraps)
    assert not np.allclose(
        wrapped[:, 0, None], result.predict(pd.DataFrame({"age": [1.0 * wraps]}))
    )
    assert (np.array([-lower, upper]) > 1e100).all()


def test_verdicts_on_ordinary_integers_are_kept():
    result = smf.logit("y ~ a + I(age ** 2)", DATA).fit(disp=0)
    threat = rerm.Only("age") & rerm.Ball(9, np.inf) & rerm.Integer("age")
    found = rerm.certify_model(result, DATA.astype({"y": "int8"}), Y, threat)
    ends = [is_right(result, DATA.assign(age=DATA["age"] + step)) for step in (-9, 9)]
    assert_array_equal([found.robust, ~found.attacked], [np.all(ends, axis=0)] * 2)


def test_a_row_is_not_robust_if_a_move_in_its_favour_wraps_around():
    rows = DATA.astype({"age": "int8"}).assign(y=(y := 1 * (DATA["age"] + 9 * DATA["a"] > 44)))
    result = smf.logit("y ~ I(age + 20)", rows).fit(disp=0)
    is_old = (y == 1) & (result.predict(rows) > 0.5)
    for most in (100, 110):
        threat = rerm.Only("age") & rerm.IncreaseOnly("age") & rerm.Bounds(upper={"age": most})
        stays = result.predict(rows.assign(age=np.int8(most))) > 0.5
        assert stays.all() == (most == 100)
        assert_array_equal(rerm.certify_model(result, rows, y, threat).robust, is_old & stays)


def test_a_subtraction_from_unsigned_integers_is_refused():
    result = smf.logit("y ~ a + I(age - 18)", DATA).fit(disp=0)
    with pytest.raises(rerm.InputError, match="in uint8, where it may wrap around"):
        rerm.certify_model(result, DATA.astype({"age": "uint8"}), Y, BALL)


def test_an_infinite_cell_that_is_ignored_stays_in_an_attack():
    result, rows = smf.logit("y ~ a", DATA).fit(disp=0), DATA[["a"]].assign(ratio=-np.inf)
    found = rerm.certify_model(result, rows, Y, BALL)
    assert_array_equal(found.adversarial["ratio"], -np.inf)
    claims = rerm.verify_claims(result, rows, Y, BALL, adversarial=found.adversarial)
    assert_array_equal(claims.confirmed, ~survives_ball(result))

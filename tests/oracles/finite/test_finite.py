"""Listed points, images, `then` and unions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse

import rerm
from rerm.data.reading import read_table
from rerm.oracles.finite.listing import list_points
from tests.black_boxes import ball


def listed(threat, x):
    return list_points(threat, read_table([x]))[0].dense(slice(None))


@pytest.mark.parametrize("shape", [(4, 4), (3, 6), (5, 4, 3)])
def test_images_match_scipy(shape):
    image, options = np.random.default_rng(0).random(shape), {"order": 1, "cval": 0.25}
    threat = rerm.ImageTransforms(shape, max_shift=1, angles=(-10, 33), fill=0.25)
    expected = [
        ndimage.shift(turned, (down, right, 0)[: len(shape)], **options).ravel()
        for angle in (0, -10, 33)
        for turned in [ndimage.rotate(image, angle, reshape=False, mode="grid-constant", **options)]
        for down in (0, -1, 1)
        for right in (0, -1, 1)
    ]
    assert_allclose(listed(threat, image.ravel()), expected, atol=1e-14)


def test_a_right_angle_is_exact_and_pixels_keep_their_range():
    image = np.random.default_rng(1).random((3, 3))
    turned = listed(rerm.ImageTransforms((3, 3), angles=[90]), image.ravel())
    assert_array_equal(turned, [image.ravel(), np.rot90(image).ravel()])
    assert listed(rerm.ImageTransforms((9, 9), angles=range(1, 40)), np.ones(81)).max() == 1


def test_x_is_always_listed_and_a_tie_is_an_attack():
    threat = rerm.PointSet(lambda x: [x - 1, x + 1] if x[0] > 0 else [])
    X = sparse.csr_array([[1.0], [2.0], [-1.0]])
    found = rerm.certify_model(([1.0], 0), X, [1, 1, 1], threat)
    assert_array_equal([found.robust, found.attacked], [[0, 1, 0], [1, 0, 1]])
    assert_array_equal(found.adversarial, [[0], [1], [-1]])
    assert found.checked.all()


def test_the_set_is_not_its_hull():
    oracle = rerm.compile_oracle(rerm.PointSet(lambda x: x + np.eye(2)), 2)
    assert not oracle.contains([0, 0], [0.25, 0.25])
    assert oracle.separate([0, 0], [0.25, 0.25]) is None
    assert_allclose(oracle.project([0, 0], [1, 1]), [0.5, 0.5])


def test_combinations_distribute():
    right, up = (rerm.PointSet(lambda x, step=step: [x + step]) for step in np.eye(2))
    wide, tall = (rerm.Ball(1, np.inf, scale=scale) for scale in ([3, 0], [0, 2]))
    for threat, route, highest in [
        ((right | up).then(wide), "union", 4),
        (right.then(up).then(tall), "points", 4),
        (right.then(wide | up), "points", 4),
        ((wide | tall) & rerm.Bounds(upper=[1, 5]), "union", 2),
        ((lambda z, x: [cp.norm1(z - x) <= 1]) | tall, "union", 2),
    ]:
        oracle = rerm.compile_oracle(threat, 2)
        assert oracle.route == route
        assert oracle.minimize([-1, -1], [[0, 0]]).lower == pytest.approx(-highest)


def test_a_union_is_checked_verdict_by_verdict():
    X = np.array([[2.0, 0], [0.2, 0]])
    for radius, checked in [(0.5, [0, 1]), (0.1, [0, 0])]:
        threat = rerm.Ball(radius, 2) | ball(2).view("support")
        found = rerm.certify_model(([1, 0], 0), X, [1, 1], threat)
        assert_array_equal([found.robust, found.checked], [[1, 0], checked])


@pytest.mark.solver_routes
def test_an_attack_is_checked_whatever_the_other_rivals_rest_on():
    threat = rerm.Ball(1.5, 1) & rerm.Integer([0, 1])
    model = rerm.LinearModel([[0, 0], [-1, 0], [0, -1]], [0, -1.25, -0.5])
    found = rerm.certify_model(model, [[0, 0], [0, 5], [5, 5]], [0, 0, 0], threat)
    assert_array_equal([found.robust, found.checked], [[0, 1, 1], [1, 0, 1]])


def test_a_parameter_is_read_afresh_inside_a_combination():
    radius = cp.Parameter(value=1.0)
    inner = rerm.PointSet(lambda x: [x - 1]).then(lambda z, x: [cp.abs(z - x) <= radius])
    oracle = rerm.compile_oracle(rerm.Ball(0.1, 2) | inner, 1)
    radius.value = 3.0
    assert oracle.minimize([1], [[0]]).lower == pytest.approx(-4)


def test_a_part_that_misses_its_point_names_the_row():
    for threat, remedy in [
        (rerm.PointSet(lambda x: [x + 1]).then(rerm.Bounds(0, 2)), "after `then`"),
        (rerm.Ball(1, 2) | rerm.Bounds(0, 1), "Every part of a union"),
    ]:
        with pytest.raises(rerm.OutsideSetError, match=f"Row 1 .*{remedy}"):
            rerm.compile_oracle(threat, 1).minimize([1], [[0], [1.5]])

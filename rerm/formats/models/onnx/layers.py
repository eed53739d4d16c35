"""A bound on a deep network's rounding error that lets its weights cancel between layers.

Layer k errs by δₖ, and the later layers, whose product is Pₖ, carry that to the output as Pₖ δₖ.
With Mₖ z + cₖ for the layer's exact input, Sₖ and sₖ for its sizes and dₖ for its roundings,

    |δₖ|  <=  γ(dₖ) (Sₖ (|Mₖ| |z| + |cₖ|) + sₖ),

but for the error in that input. |Pₖ| and |Mₖ| are far smaller than products of absolute weights.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rerm.models.affine import Affine, chain
from rerm.numerics.rounding import gamma


def layer_by_layer(whole: Affine, stages: Sequence[Affine]) -> Affine:
    """Return the map that these stages make up, with smaller sizes if they can be shown."""
    if len(groups := _grouped(stages)) < 2 or whole.precision == np.float64:
        return whole
    if (relative := gamma(whole.depth, whole.precision)) == np.inf:
        return whole
    # This share of the old sizes covers the error in each layer's input, and our own arithmetic.
    share = relative + 8 * gamma(whole.depth + whole.folding) / relative
    sizes, offset_size = share * whole.matrix_size, share * whole.offset_size
    layers = [chain(group) for group in groups]
    M, c = sparse.eye_array(whole.inputs, format="csr"), np.zeros(whole.inputs)
    for layer, P in zip(layers, _later_products(layers), strict=True):
        carried = abs(P) * (layer.depth / whole.depth)  # γ(d) / γ(D) <= d / D
        sizes = sizes + (carried @ layer.matrix_size) @ abs(M)
        offset_size = offset_size + carried @ (layer.matrix_size @ abs(c) + layer.offset_size)
        M, c = layer.matrix @ M, layer.matrix @ c + layer.offset
    if not sizes.sum() < whole.matrix_size.sum():
        return whole
    return replace(whole, matrix_size=sizes, offset_size=offset_size, earlier=whole.intermediate)


def _grouped(stages: Sequence[Affine]) -> list[list[Affine]]:
    """Start a layer at each product, unless a scale before it could be fused with either side."""
    groups: list[list[Affine]] = [[]]
    is_whole = False
    for stage in stages:
        is_product = isinstance(stage.matrix, np.ndarray)
        if is_product and is_whole:
            groups.append([])
        groups[-1].append(stage)
        is_whole = (is_whole or is_product) and not stage.factors.has_scale
    return groups


def _later_products(layers: list[Affine]) -> list[Any]:
    products = [sparse.eye_array(layers[-1].outputs, format="csr")]
    for layer in reversed(layers[1:]):
        products.append(products[-1] @ layer.matrix)
    return products[::-1]

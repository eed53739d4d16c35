"""Digests of declarations."""

import hashlib
from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.trees import Node, walk


def signature_of(declaration: Declaration) -> bytes:
    """Digest every operation and number of a declaration, leaving out CVXPY's own numbering."""
    nodes = [node for clause in declaration.clauses for node in walk(clause.constraint)]
    leaves = {id(leaf): at for at, leaf in enumerate(nodes) if not leaf.args}
    integers = list(declaration.integers.values())
    return digest_of([declaration.whole, *integers, *(facts_of(node, leaves) for node in nodes)])


def digest_of(facts: Iterable[Any]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for fact in facts:
        if isinstance(fact, cp.Expression):
            fact = fact.value
        if sparse.issparse(fact):
            entries = sparse.coo_array(fact)
            fact = entries.data, *entries.coords
        if isinstance(fact, dict):
            fact = list(fact.items())
        if isinstance(fact, list | tuple):
            digest.update(digest_of(fact))
        else:
            digest.update(fact.tobytes() if isinstance(fact, np.ndarray) else repr(fact).encode())
    return digest.digest()


def facts_of(node: Node, leaves: dict[int, int]) -> list[Any]:
    if isinstance(node, cp.Constant):
        data = node.value
    elif isinstance(node, cp.Constraint):
        data = [item for item in node.get_data() if item is not node.id]
    else:
        data = node.get_data() if node.args else [leaves[id(node)], node.attributes]
    return [type(node).__name__, node.shape, len(node.args), data]

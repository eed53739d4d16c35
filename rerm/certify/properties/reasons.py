"""Why a case of a property was neither refuted nor confirmed."""

import math

from rerm.proofs.properties.outputs import Outputs
from rerm.proofs.properties.refutation import propagated
from rerm.proofs.properties.region import Region


def why_undecided(region: Region, outputs: Outputs) -> str:
    return f"One case was neither refuted nor confirmed. {_cause(region, outputs)}"


def may_overflow(region: Region, outputs: Outputs) -> bool:
    return any(outputs.may_overflow(row.terms, region.box) for row in region.rows)


def _cause(region: Region, outputs: Outputs) -> str:
    box = propagated(region)
    if not math.isfinite(outputs.e.max()):
        return (
            "The network's sums are too long for their rounding error in its type to have any "
            "bound. Export it in a wider type."
        )
    if any(outputs.may_overflow(row.terms, box) for row in region.rows):
        return "The bounds on the network's values do not rule out an overflow in it."
    if not box.bounded().all():
        return (
            "The network's rounding error grows with its inputs, and some may be unbounded. Give "
            "each input a lower and an upper bound."
        )
    if not (error := max((outputs.error(row.terms, box) for row in region.rows), default=0)):
        return "Its constraints on the inputs leave almost no room, or none."
    return (
        f"A proof must allow for a rounding error of up to {error:.2g} in the outputs, and the "
        "case may be met within that. This worst case grows with the network's width and depth "
        "and with its inputs, and is far smaller in float64."
    )

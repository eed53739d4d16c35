"""Telling from its bytecode that a threat's function is a plain formula in z and x.

A formula applies operators, CVXPY's atoms and other formulas to its arguments and to constants. It
has no way to ask for a type, to catch an error or to keep state, and the placeholder notices if it
branches on x. So it does the same operations on every call. Anything that is not listed here, such
as an instruction of a later Python, makes a function no formula. That costs only time: it is then
compared on more rows.
"""

import builtins
import dis
from types import CodeType, FunctionType
from typing import Any, final

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

# None of these catches an error, compares identities, or stores anything but a local name.
_INSTRUCTIONS = {
    "RESUME", "NOP", "COPY", "SWAP", "POP_TOP", "RETURN_VALUE", "LOAD_CONST", "LOAD_SMALL_INT",
    "UNPACK_SEQUENCE", "BUILD_LIST", "BUILD_TUPLE", "BUILD_SLICE", "LIST_EXTEND", "LIST_APPEND",
    "BINARY_SUBSCR", "BINARY_SLICE", "UNARY_NEGATIVE", "COMPARE_OP", "TO_BOOL", "NOT_TAKEN",
    "PUSH_NULL", "PRECALL", "KW_NAMES", "CALL", "CALL_KW", "GET_ITER", "FOR_ITER", "END_FOR",
    "POP_ITER", "RERAISE", "COPY_FREE_VARS", "MAKE_CELL", "LOAD_CLOSURE", "MAKE_FUNCTION",
    "SET_FUNCTION_ATTRIBUTE", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "MAP_ADD", "RETURN_GENERATOR",
    "YIELD_VALUE", "RETURN_CONST",
}  # fmt: skip
_INSTRUCTION_FAMILIES = "LOAD_FAST", "STORE_FAST", "JUMP_", "POP_JUMP_"
_OPERATORS = {"+", "-", "*", "/", "@", "**", "[]"}  # and none in place, which could change an array
_INTRINSICS = {"INTRINSIC_STOPITERATION_ERROR", "INTRINSIC_LIST_TO_TUPLE"}
# Each of them only reads an array, a dict or a pandas object.
_ATTRIBUTES = {
    "T",
    "shape",
    "size",
    "items",
    "keys",
    "values",
    "columns",
    "loc",
    "iloc",
    "to_numpy",
}
_NUMPY_NAMES = {"inf", "pi", "ones", "zeros", "eye", "arange"}
_BUILTINS = len, abs, sum, range, zip, enumerate, list, tuple
_OPERATIONS = {
    id(operation): operation
    for operation in (*_BUILTINS, cp.Variable, *vars(cp.atoms).values())
    if callable(operation)
}
_SCALARS = {bool, int, float, str, range, type(None), np.float64, np.float32, np.int64}
_ARRAYS = {np.ndarray, sparse.csr_array, sparse.csc_array, sparse.csr_matrix, sparse.csc_matrix}
_UNKNOWN = object()


def is_formula(function: object) -> bool:
    """Say whether a function does the same operations on every call, whatever x is."""
    return type(function) is FunctionType and _Inspection().allows(function)


@final
class _Inspection:
    """A walk over all the code and data that a function can reach. Types must be exact."""

    def __init__(self) -> None:
        self._entered: set[FunctionType] = set()

    def allows(self, value: Any) -> bool:
        kind = type(value)
        if kind in _SCALARS or id(value) in _OPERATIONS:
            return True
        if kind in _ARRAYS:
            return value.dtype.kind in "biuf"
        if kind in (pd.DataFrame, pd.Series):
            return self.allows([value.to_numpy(), *(axis.tolist() for axis in value.axes)])
        if kind is dict:
            return self.allows(list(value.items()))
        if kind is slice:
            return self.allows([value.start, value.stop, value.step])
        if kind is FunctionType:
            return value in self._entered or self._allows_function(value)
        return kind in (list, tuple) and all(map(self.allows, value))

    def _allows_function(self, function: FunctionType) -> bool:
        self._entered.add(function)
        defaults = [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        return self.allows(defaults) and self._allows_code(function, function.__code__)

    def _allows_code(self, function: FunctionType, code: CodeType) -> bool:
        """Inspect a function's own code, or that of a comprehension or a function inside it."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        return all(
            self._allows_step(function, *three)
            for three in zip([steps[0], *steps], steps, [*steps[1:], steps[0]], strict=False)
        ) and all(self._allows_code(function, each) for each in inner)

    def _allows_step(
        self,
        function: FunctionType,
        before: dis.Instruction,
        step: dis.Instruction,
        after: dis.Instruction,
    ) -> bool:
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            value = _loaded(function, step)
            return _is_attribute(after) if value is cp or value is np else self.allows(value)
        if _is_attribute(step):
            # After a jump, the owner may be something other than what the step before loads.
            owner = None if step.is_jump_target else _loaded(function, before)
            if owner is cp:
                return id(getattr(cp, step.argval, None)) in _OPERATIONS
            return step.argval in (_NUMPY_NAMES if owner is np else _ATTRIBUTES)
        if step.opname == "STORE_DEREF":
            return step.argval not in function.__code__.co_freevars
        if step.opname == "CALL_INTRINSIC_1":
            return step.argrepr in _INTRINSICS
        if step.opname == "BINARY_OP":
            return step.argrepr in _OPERATORS
        return step.opname in _INSTRUCTIONS or step.opname.startswith(_INSTRUCTION_FAMILIES)


def _loaded(function: FunctionType, step: dis.Instruction) -> object:
    """Return the value that a step loads from outside the function, or None if it loads none."""
    name, enclosed = step.argval, function.__code__.co_freevars
    if step.opname == "LOAD_GLOBAL":
        return function.__globals__.get(name, getattr(builtins, name, _UNKNOWN))
    if step.opname != "LOAD_DEREF" or name not in enclosed or not function.__closure__:
        return None
    try:
        return function.__closure__[enclosed.index(name)].cell_contents
    except ValueError:  # it has no value yet
        return _UNKNOWN


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")

"""C expressions: indices, and a kernel's pointwise arithmetic on vectors of some width."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from twogate.formats.c.kernels import Call, Expression, post_order
from twogate.formats.c.layout import Strided

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}  # cheaper, where the bound cannot be NaN
_LONGEST_UNNAMED = 48  # characters


def affine(terms: Iterable[tuple[str, int]]) -> str:
    """The sum of each variable times its stride. An empty name stands for zero."""
    parts = [
        name if stride == 1 else f"{f'({name})' if ' ' in name else name} * {stride}"
        for name, stride in terms
        if name and stride
    ]
    return " + ".join(parts) or "0"


def splat(value: str, width: int) -> str:
    return value if width == 1 else f"splat{width}({value})"


def call(function: str, arguments: Sequence[str], width: int) -> str:
    if function in _OPERATORS:
        return f"({f' {_OPERATORS[function]} '.join(arguments)})"
    return f"{function}{width}({', '.join(map(_bare, arguments))})"


def _bare(text: str) -> str:
    """Without the brackets that `call` puts round an operator."""
    return text[1:-1] if text.startswith("(") and not text.startswith("(float)") else text


def pointwise(
    roots: Sequence[Expression],
    width: int,
    load: Callable[[Strided], str],
    given: Mapping[Expression, str],
) -> tuple[list[str], list[str]]:
    """Declarations, and then an expression for each root. Those of `given` are already written.

    Several roots are all declared, so that every load comes before any store.
    """
    calls = [x for x in post_order(roots) if isinstance(x, Call)]
    uses = Counter([*(a for x in calls for a in x.arguments), *list(roots) * len(roots)])
    texts: dict[Expression, str] = {}
    lines: list[str] = []
    numbers = itertools.count()

    def text(x: Expression) -> str:
        if x not in texts:
            own = texts[x] = given.get(x) or (load(x) if isinstance(x, Strided) else applied(x))
            is_literal = isinstance(x, Strided) and x.buffer.is_scalar
            if not is_literal and (uses[x] > 1 or len(own) > _LONGEST_UNNAMED):
                texts[x] = f"v{next(numbers)}"
                lines.append(f"const vec{width} {texts[x]} = {_bare(own)};")
        return texts[x]

    def applied(x: Call) -> str:
        if x.function in (*_COMPARISONS, "nonzero"):
            return call("flag", [condition(x)], width)
        if x.function == "where":
            flags, *choices = x.arguments
            return call("choose", [condition(flags), *map(text, choices)], width)
        bounded = x.function in _BOUNDS and _is_number(x.arguments[1])
        function = _BOUNDS[x.function] if bounded else x.function
        return call(function, [text(argument) for argument in x.arguments], width)

    def condition(x: Expression) -> str:
        if isinstance(x, Call) and x.function in _COMPARISONS:
            return f"({f' {_COMPARISONS[x.function]} '.join(map(text, x.arguments))})"
        tested = x.arguments[0] if isinstance(x, Call) and x.function == "nonzero" else x
        return f"({text(tested)} != 0.0f)"

    return lines, [_bare(text(root)) for root in roots]


def _is_number(x: Expression) -> bool:
    values = x.buffer.values if isinstance(x, Strided) else None
    return values is not None and not np.isnan(values).any()

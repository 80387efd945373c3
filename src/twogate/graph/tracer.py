"""A source's programs: one for each set of sizes, traced when first needed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.graph.program import Program
from twogate.graph.sizes import Shapes
from twogate.graph.source import NeedsValueError, Source
from twogate.graph.tensor import constant, placeholder

MOST_BYTES = 4 * 2**30  # that a run may hold at once, its inputs included
_MOST_KEPT = 8  # programs
_MOST_SWITCH_SIZE = 64  # whole numbers in an input whose value may decide a shape or a branch


class Tracer:
    def __init__(self, source: Source, constants: Mapping[str, Array], narrow: bool = True) -> None:
        """Without `narrow`, products stay float32 whatever the source's precision."""
        self._source, self._constants, self._narrow = source, constants, narrow
        self.switches: tuple[str, ...] = ()  # the inputs that have a program for each value
        self._kept: dict[tuple[Any, ...], Program] = {}

    def program(self, shapes: Shapes, values: Mapping[str, Array] | int = 1) -> Program:
        """For inputs of these shapes. The switches take their `values`, or all that one number."""
        declared = self._source.inputs
        while True:
            fixed = {
                name: np.full(shapes[name], values).astype(declared[name].dtype)
                if isinstance(values, int)
                else values[name].copy()
                for name in self.switches
            }
            key = (*shapes.values(), *((name, x.tobytes()) for name, x in fixed.items()))
            try:
                program = self._kept.pop(key, None) or self._trace(shapes, fixed)
            except NeedsValueError as error:
                needed = [name for name in error.names if name in shapes and name not in fixed]
                if not needed or not all(self._can_switch(name, shapes) for name in needed):
                    raise
                self.switches = tuple(dict.fromkeys([*self.switches, *needed]))
            else:
                self._kept = dict([*self._kept.copy().items(), (key, program)][-_MOST_KEPT:])
                return program

    def _can_switch(self, name: str, shapes: Shapes) -> bool:
        whole = self._source.inputs[name].dtype.kind != "f"
        return not shapes[name] or (whole and placeholder(shapes[name]).size <= _MOST_SWITCH_SIZE)

    def _trace(self, shapes: Shapes, fixed: Mapping[str, Array]) -> Program:
        source = self._source
        inputs = {n: placeholder(shape, source.inputs[n].dtype) for n, shape in shapes.items()}
        known = {name: constant(value) for name, value in {**self._constants, **fixed}.items()}
        given = inputs | known
        outputs = source.trace({name: given[name] for name in source.inputs})
        program = Program(inputs, dict(zip(source.outputs, outputs, strict=True)))
        ends = sum(x.size * x.dtype.itemsize for x in (*inputs.values(), *outputs))
        if (size := program.peak_bytes + ends) > MOST_BYTES:
            raise ConversionError(
                f"it would hold {size:,} bytes at once, over the limit of "
                f"{MOST_BYTES:,}; give it fewer or shorter sequences at a time"
            )
        return source.narrowed(program) if self._narrow else program

"""Assembles a C file and its header, and keeps users' names from being anything but names."""

import functools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from twogate.core.arrays import Array
from twogate.formats.c import layout, passes
from twogate.formats.c.constants import Constant
from twogate.formats.c.emit import function_of
from twogate.formats.c.expressions import affine
from twogate.formats.c.fusion import Block
from twogate.formats.c.interface import identifier
from twogate.formats.c.kernels import Repeat, Step, flattened, multiply_adds
from twogate.formats.c.layout import Buffer, Kind, Strided
from twogate.formats.c.planner import plan
from twogate.formats.c.subjects import Subject
from twogate.formats.c.tiling import WIDTHS

MOST_STACK_BYTES = 2**18  # of working memory; more is static
_MOST_INLINED = 12  # kernels. More stay functions, which share code and compile quickly


def _comment(text: str) -> str:
    """`text` in printable ASCII that can neither end a comment nor continue a line."""
    unsafe = r'[^ -~]|[\\"]|(?<=\*)/|(?<=/)\*|(?<=\?)\?'
    return re.sub(unsafe, lambda found: f"<U+{ord(found[0]):04X}>", str(text))


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=_comment)
    return environment


def _helpers_called_by(code: str) -> list[str]:
    """Only these go into a file, since compilers warn of an unused function."""
    called = set(re.findall(r"(\w+)\(", code))
    templates, helpers = map(_templates().get_template, ("maths.c.j2", "narrow.c.j2")), []
    blocks = [(own, name, block) for own in templates for name, block in own.blocks.items()]
    for template, name, block in reversed(blocks):
        for width in (width for width in WIDTHS if f"{name}{width}" in called):
            text = "".join(block(template.new_context({"width": width}))).strip()
            helpers.append(text.replace("$", str(width)))
            called |= set(re.findall(r"(\w+)\(", helpers[-1]))
    return helpers[::-1]


class _Definition(NamedTuple):
    name: str
    summary: str
    parameters: str
    lines: Sequence[str]


class Source:
    """A model as the C file `stem`.c. `start` is the state after a reset, if that is not zeros."""

    def __init__(
        self,
        subject: Subject,
        stem: str,
        int8: bool = False,
        start: dict[str, Array] | None = None,
        input_names: Sequence[str] = (),
        output_names: Sequence[str] = (),
        remarks: Iterable[str] = (),
        readable: bool = True,
    ) -> None:
        """Unless it must be `readable` and portable, large constants are written as bytes."""
        self._readable = readable
        self.subject, self.stem, self.name, self.start = subject, stem, identifier(stem), start
        self.face = face = subject.interface
        self.plan = plan(passes.for_c(subject.program, int8), face.private_layout)
        self._int8, self._labels = int8, {"input_names": input_names, "output_names": output_names}
        self._remarks = [textwrap.wrap(remark, 96) for remark in remarks]
        self._constants: dict[tuple[str, bytes], Constant] = {}
        self._kernels: dict[tuple[str, ...], _Definition] = {}
        self._counts: Counter[str] = Counter()
        self._names = {self.plan.inputs[p.label].buffer: p.name for p in face.inputs}
        self._names |= {self.plan.outputs[p.label].buffer: p.name for p in face.outputs}
        self._names |= {self.plan.states[p.label].buffer: f"state->{p.name}" for p in face.states}
        self._calls = {"step": self._statements(self.plan.steps)}
        self._inline = len(self._calls["step"]) <= _MOST_INLINED
        if face.private_layout:
            self._calls |= self._state_copies()
        self._settled = {}
        for port in face.states:
            if start and (value := start[port.label]).any():
                stored = np.zeros(port.size, np.float32)
                stored[self.plan.states[port.label].addresses()] = value.ravel()
                self._settled[port.name] = self._constant(stored, "settled")

    @property
    def flash_bytes(self) -> int:
        return sum(constant.values.nbytes for constant in self._constants.values())

    @property
    def state_bytes(self) -> int:
        return 4 * max(sum(port.size for port in self.face.states), 1) * self.face.streams

    @property
    def work_bytes(self) -> int:
        return 4 * self.plan.work_floats

    @property
    def multiply_adds(self) -> int:
        """In the matrix products of one call."""
        return sum(turns * multiply_adds(step) for step, turns in flattened(self.plan.steps))

    def _state_copies(self) -> dict[str, list[str]]:
        out, into = Block(), Block()
        for port in self.face.states:
            plain = layout.whole(Buffer(Kind.OUTPUT, port.size), port.shape)
            self._names[plain.buffer] = port.name
            out.assign([(plain, self.plan.states[port.label])])
            into.assign([(self.plan.states[port.label], plain)])
        return {"get_state": self._statements(out.steps), "set_state": self._statements(into.steps)}

    def _numbered(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"

    def _constant(self, values: Array, kind: str = "weights") -> Constant:
        key = values.dtype.name, values.tobytes()
        if key not in self._constants:
            self._constants[key] = Constant(self._numbered(kind), values)
        return self._constants[key]

    def _pointer(self, x: Strided | Array) -> str:
        if not isinstance(x, Strided):
            return self._constant(x).name
        if x.buffer.values is not None:
            base, offset = self._constant(x.buffer.values, "table").name, x.offset
        else:
            base = self._names.get(x.buffer, "work")
            offset = x.offset + self.plan.places.get(x.buffer, 0)
        turns = [(f"t{depth}", stride) for depth, (_, stride) in enumerate(x.turns)]
        return affine([(base, 1), (str(offset or ""), 1), *turns])

    def _statements(self, steps: Sequence[Step], depth: int = 0) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Repeat):
                body = (f"    {line}" for line in self._statements(step.body, depth + 1))
                lines += [f"FOR(t{depth}, {step.count}, 1) {{", *body, "}"]
                continue
            kind, summary, arguments, code = function_of(step)
            parameters = ", ".join(f"{argument.type} *{argument.name}" for argument in arguments)
            if (key := (parameters, *code)) not in self._kernels:
                self._kernels[key] = _Definition(self._numbered(kind), summary, parameters, code)
            pointers = ", ".join(self._pointer(argument.source) for argument in arguments)
            lines.append(f"{self._kernels[key].name}({pointers});")
        return lines

    def render(self, template: str, **more: object) -> str:
        return (
            _templates()
            .get_template(template)
            .render(
                face=self.face,
                stem=self.stem,
                name=self.name,
                NAME=self.name.upper(),
                header=f"{self.stem}.h",
                settled=self._settled,
                work_floats=self.plan.work_floats,
                static_work=self.work_bytes > MOST_STACK_BYTES,
                **more,
            )
        )

    @functools.cached_property
    def code(self) -> str:
        words = set(re.findall(r"\w+", " ".join(self._calls["step"])))
        arrays = [port.name for port in (*self.face.inputs, *self.face.outputs)]
        unused = [
            name for name in ["work", *["state"] * self.face.streams, *arrays] if name not in words
        ]
        kernels = self._kernels.values()
        model = self.render("model.c.j2", kernels=kernels, calls=self._calls, unused=unused)
        helpers = _helpers_called_by(model)
        used = set(re.findall(r"(?:vec|LANES)(\d+)", model + "".join(helpers)))
        return self.render(
            "source.c.j2",
            model=model,
            helpers=helpers,
            widths=[width for width in WIDTHS if str(width) in used],
            inline=self._inline,
            readable=self._readable,
            constants=self._constants.values(),
            types={constant.type for constant in self._constants.values()},
        )

    @property
    def header(self) -> str:
        outline = textwrap.wrap(self.subject.outline, 96)
        rounding = {"int8": self._int8, "precision": self.subject.precision}
        texts = {"outline": outline, "remarks": self._remarks}
        return self.render("header.h.j2", **texts, **rounding, **self._labels)

    def write(self, code_path: Path, header_path: Path) -> None:
        code_path.write_bytes(self.code.encode())
        header_path.write_bytes(self.header.encode())

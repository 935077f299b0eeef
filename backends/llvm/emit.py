"""Writes functions of the loop IR as an LLVM module."""

from collections.abc import Iterable

from graphc.target import Target

from ..loops.ir import VOID, Block, Forever, Function, If, Loop, Switch, Value
from ..loops.library import library_function, library_name
from .instructions import InstructionWriter, scalar_type, type_of


def emit_module(functions: Iterable[Function], target: Target) -> str:
    pending = {function.name: function for function in functions}
    symbols: dict[str, str] = {}
    texts: dict[str, str] = {}

    def library(value: Value) -> str:
        name = library_name(value)
        if name not in texts and name not in pending:
            pending[name] = library_function(value, target.has_fma)
        return name

    while pending:
        function = pending.pop(next(iter(pending)))
        texts[function.name] = _FunctionWriter(target, library, symbols).function(function)
    width = 8 * target.vector_bytes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *texts.values(),
            *(declaration for name, declaration in symbols.items() if name not in texts),
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" }}',
            '!0 = !{!"branch_weights", i32 1, i32 2000}\n',
        ]
    )


class _FunctionWriter(InstructionWriter):
    def function(self, function: Function) -> str:
        self._exits: list[str] = []
        self._labels = 0
        self.names |= {param: f"%p{position}" for position, param in enumerate(function.params)}
        self._begin("entry")
        self._block(function.body)
        self.lines.append("  ret void" if function.result == VOID else "  unreachable")
        returns = [
            s.args[0] for s in function.body.statements[-1:] if isinstance(s, Value) and s.op == "return" and s.args
        ]
        result = type_of(returns[0]) if returns else scalar_type(function.result)
        linkage = "" if function.exported else "internal "
        inlining = "alwaysinline" if function.inline else "noinline optnone" if function.is_cold else "noinline"
        header = f"define {linkage}{result} @{function.name}({self.typed(*function.params)}) {inlining} #0 {{"
        return "\n".join([header, self.lines[0], *self.allocations, *self.lines[1:], "}\n"])

    def _label(self) -> str:
        self._labels += 1
        return f"b{self._labels}"

    def _begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._current = label

    def _jump(self, label: str) -> None:
        self.lines.append(f"  br label %{label}")

    def _block(self, block: Block) -> None:
        for statement in block.statements:
            match statement:
                case Value():
                    self.write(statement)
                case Loop():
                    self._loop(statement)
                case If():
                    self._if(statement)
                case Forever():
                    self._forever(statement)
                case Switch():
                    self._switch(statement)

    def _arm(self, label: str, block: Block, then: str) -> None:
        self._begin(label)
        self._block(block)
        self._jump(then)

    def _loop(self, loop: Loop) -> None:
        before, body, latch, after = self._current, self._label(), self._label(), self._label()
        start, stop = self.name(loop.start), self.name(loop.stop)
        if loop.start.op == loop.stop.op == "const" and int(start) < int(stop):
            self._jump(body)
        else:
            self.lines.append(f"  br i1 {self.line(f'icmp slt i64 {start}, {stop}')}, label %{body}, label %{after}")
        self._begin(body)
        index = self.names[loop.index] = self.line(f"phi i64 [{start}, %{before}], [%{latch}.next, %{latch}]")
        self._block(loop.body)
        self._jump(latch)
        self._begin(latch)
        self.lines.append(f"  %{latch}.next = add nsw i64 {index}, 1")
        self.lines.append(f"  br i1 {self.line(f'icmp ne i64 %{latch}.next, {stop}')}, label %{body}, label %{after}")
        self._begin(after)

    def _if(self, branch: If) -> None:
        then, otherwise, after = self._label(), self._label(), self._label()
        weights = ", !prof !0" * branch.unlikely
        self.lines.append(f"  br {self.typed(branch.condition)}, label %{then}, label %{otherwise}{weights}")
        self._arm(then, branch.then, after)
        self._arm(otherwise, branch.otherwise or Block(), after)
        self._begin(after)

    def _forever(self, loop: Forever) -> None:
        body = self._label()
        self._exits.append(self._label())
        self._jump(body)
        self._arm(body, loop.body, body)
        self._begin(self._exits.pop())

    def _switch(self, switch: Switch) -> None:
        labels, after = {number: self._label() for number in switch.cases}, self._label()
        cases = " ".join(f"i64 {number}, label %{label}" for number, label in labels.items())
        self.lines.append(f"  switch {self.typed(switch.selector)}, label %{after} [{cases}]")
        for number, block in switch.cases.items():
            self._arm(labels[number], block, after)
        self._begin(after)

    def _break(self, value: Value) -> str:
        self._jump(self._exits[-1])
        self._begin(self._label())
        return ""

    def _return(self, value: Value, *result: Value) -> str:
        self.lines.append(f"  ret {self.typed(*result) or 'void'}")
        self._begin(self._label())
        return ""

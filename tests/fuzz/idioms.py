"""A program in the Python that people write: iterators, generators, helpers, records and returned arrays.

The reference runs the same text, so a spelling need only keep the subscripts in range.
"""

import random

from tests.fuzz.render import Python
from tests.fuzz.tree import Assign, Element, For, If, Jump, Operation, Swap, nodes


class Idiomatic(Python):
    def __init__(self, program, watched):
        super().__init__(program, watched)
        self.random = random.Random(program.idioms)
        #: Elements that a loop's header has read, and the names that it gave them.
        self.items = {}

    def element(self, node):
        if node in self.items:
            return self.items[node]
        text, name = super().element(node), node.array.name
        if name not in self.program.records:
            return text
        return f"{text}['v']" if self.program.idioms % 2 else f"{name}['v']{text.removeprefix(name)}"

    def statement(self, stmt):
        spellings = {For: [self.reduction, self.product, self.over_arrays, self.iterator, self.helper]}
        for spell in spellings.get(type(stmt), [self.nested_function]):
            if self.random.random() < 0.5 and (lines := spell(stmt)):
                return lines
        return super().statement(stmt)

    def range(self, loop):
        return super().statement(For(loop.counter, loop.start, loop.stop, (), loop.step, loop.falling))[0][
            len(f"for {loop.counter} in ") : -1
        ]

    def reduction(self, loop):
        clauses, inner = [], loop
        while isinstance(inner, For | If) and len(body := getattr(inner, "body", None) or inner.then) == 1:
            is_loop = isinstance(inner, For)
            clauses.append(
                f"for {inner.counter} in {self.range(inner)}"
                if is_loop
                else f"if {self.expr(inner.condition)}"
            )
            inner = body[0]
        if not (isinstance(inner, Assign) and isinstance(inner.target, str)):
            return None
        items = " ".join([self.expr(inner.value), *clauses])
        items = self.random.choice([f"({items})", f"[{items}]"])
        name = inner.target
        if inner.op == "+":
            return [f"{name} = sum({items}, {name})"]
        forms = [
            f"min({items}, default={name})",
            f"max({items}, default={name})",
            f"int(any({items}))",
            f"int(all({items}))",
        ]
        return [f"{name} = {self.random.choice(forms)}"]

    def product(self, loop):
        inner = loop.body[0]
        if (
            len(loop.body) > 1
            or not isinstance(inner, For)
            or loop.counter in nodes((inner.start, inner.stop))
        ):
            return None
        items = f"itertools.product({self.range(loop)}, {self.range(inner)})"
        if all(
            one == For(one.counter, 0, one.stop, one.body) and isinstance(one.stop, str)
            for one in (loop, inner)
        ):
            items = self.random.choice([items, f"np.ndindex({loop.stop}, {inner.stop})"])
        return [f"for {loop.counter}, {inner.counter} in {items}:", *self.block(inner.body)]

    def over_arrays(self, loop):
        inside = list(nodes(loop.body))
        stored = {node.target for node in inside if isinstance(node, Assign)}
        read = [
            node
            for node in dict.fromkeys(inside)
            if isinstance(node, Element) and node.indices == (loop.counter,) and node not in stored
            if node.array.name not in self.program.records
        ]
        if (
            not read
            or loop != For(loop.counter, 0, loop.stop, loop.body)
            or any(isinstance(node, Swap) for node in inside)
        ):
            return None
        names = {node: f"{node.array.name}_{loop.counter}" for node in read}
        arrays = ", ".join(node.array.name for node in read)
        targets = f"{loop.counter}, ({', '.join(names.values())}, _)"
        header = f"for {targets} in enumerate(zip({arrays}, {self.range(loop)})):"
        outside, self.items = self.items, self.items | names
        lines = [header, *self.block(loop.body)]
        self.items = outside
        return lines

    def iterator(self, loop):
        name, values = loop.counter, self.range(loop)
        headers = [f"{name} in reversed({values})", f"_, {name} in enumerate({values}, 1)"]
        headers.append(f"{name}, _ in zip({values}, reversed({values}), strict=True)")
        return [f"for {self.random.choice(headers)}:", *self.block(loop.body)]

    def helper(self, loop):
        """The body as a nested function, if it changes only arrays."""
        inside = list(nodes(loop.body))
        if any(
            isinstance(node, Jump | Swap) or isinstance(getattr(node, "target", None), str) for node in inside
        ):
            return None
        name = loop.counter
        call = [f"for {name} in {self.range(loop)}:", f"    step_{name}({name}={name})"]
        return [f"def step_{name}(*, {name}):", *self.block(loop.body), *call]

    def nested_function(self, stmt):
        if not (isinstance(stmt, Assign) and isinstance(stmt.value, Operation)):
            return None
        return [
            self.assignment(Assign(stmt.target, f"(lambda *unused: {self.expr(stmt.value)})(0)", stmt.op))
        ]

    def results(self):
        rng = random.Random(self.program.idioms)
        plain = [array.name for array in self.program.arrays if array.name not in self.program.records]
        forms = ["{0}", "{0}[1::2]", "{0}.T", "{0}.copy()", "{0}[::-1] + {0}", "{0}[{0}.real > 0]"]
        arrays = [rng.choice(forms).format(name) for name in plain if rng.random() < 0.3]
        return [*super().results(), *arrays]

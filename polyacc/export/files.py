"""The header and the C file of one exported function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from polyacc import ir
from polyacc.export.expressions import Expressions
from polyacc.export.interface import Interface
from polyacc.export.spelling import Identifiers, c_type, comment, fault_message, string, wrapped
from polyacc.export.statements import Launchable, Statements, indented, size_in_bytes
from polyacc.export.variants import Exported
from polyacc.ir import build, walk
from polyacc.options import Options

#: It changes with anything that generated code and the runtime's header agree on.
FORMAT = 1
RUNTIME = f"polyacc_export_{FORMAT}.h"
#: The first line of each file that an export writes has this.
MARK = "`polyacc export`"

#: No array has an extent or a stride of more bits.
_SIZE_BITS = 48
_NO_FUSING = """#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif"""


def origin(interface: Interface, options: Options) -> str:
    source = PurePath(interface.function.position.file).name
    return comment(f"Made by {MARK} from {source}, for {options.arch}, in format {FORMAT}.")


def header(interface: Interface, options: Options) -> str:
    guard = f"POLYACC_EXPORTED_{interface.function.name}_H"
    return _paragraphs(
        f"{origin(interface, options)}\n#ifndef {guard}\n#define {guard}",
        "#include <stdbool.h>\n#include <stdint.h>",
        "\n".join([*interface.structs, *map(comment, interface.notes)]),
        f'#ifdef __cplusplus\nextern "C" {interface.cpp_prototype};\n#else\n{interface.prototype};\n#endif',
        "#endif",
    )


def source(interface: Interface, variants: Sequence[Exported], stem: str, options: Options) -> str:
    """`variants` have kernels."""
    writer = _Writer(interface)
    numbered = list(enumerate(variants, 1))
    functions = [*(writer.on_gpu(number, each) for number, each in numbered), writer.in_order()]
    return _paragraphs(
        origin(interface, options),
        _NO_FUSING * options.exact,
        f'#include "{stem}.h"\n#include "{RUNTIME}"',
        "\n".join(interface.externals),
        writer.arguments(),
        *writer.definitions.values(),
        *functions,
        writer.entry(len(variants)),
        *(_ptx(number, each) for number, each in numbered),
    )


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _function(header: str, lines: Iterable[str]) -> str:
    return "\n".join(map(wrapped, [f"{header} {{", *indented(lines), "}"]))


def _ptx(number: int, exported: Exported) -> str:
    assert exported.code
    *lines, last = map(string, exported.code.ptx.splitlines(keepends=True))
    return _function(f"static const char *polyacc_ptx_{number}(void)", ["return", *lines, f"{last};"])


class _Writer:
    def __init__(self, interface: Interface) -> None:
        self._interface, self._names = interface, Identifiers()
        self.definitions: dict[str, str] = {}
        self._results = [*filter(None, [interface.returned]), *interface.stored]
        #: The declaration of each field of `polyacc_arguments`, by the IR's name.
        self._fields = {name: f"void *{self._names[name]}" for name in interface.pointers}
        for variable in (*interface.scalars, *self._results):
            self._fields[variable.name] = f"{c_type(variable.type)} {self._names[variable.name]}"

    def arguments(self) -> str:
        fields = [f"{field};" for field in self._fields.values()] or ["char none;"]
        return _function("typedef struct", fields) + " polyacc_arguments;"

    def entry(self, variants: int) -> str:
        interface, names = self._interface, self._names
        given = interface.pointers | {variable.name: text for variable, text in interface.scalars.items()}
        codes = ", ".join([*(f"polyacc_on_gpu_{number}" for number in range(1, variants + 1)), "NULL"])
        name = string(interface.function.name)
        lines = [
            "polyacc_arguments polyacc_call = {",
            *indented([f".{names[field]} = {value}," for field, value in given.items()] or ["0"]),
            "};",
            f"polyacc_serve({name}, (polyacc_code *[]){{{codes}}}, polyacc_in_order, &polyacc_call);",
            *(f"*{target} = polyacc_call.{names[each.name]};" for each, target in interface.stored.items()),
        ]
        if interface.returned:
            lines.append(f"return polyacc_call.{names[interface.returned.name]};")
        return _function(interface.prototype, lines)

    def in_order(self) -> str:
        interface, spell = self._interface, self._expressions(on_gpu=False)
        read = walk.read_by(interface.in_order)
        lines = [
            *self._opening(spell),
            *(
                f"int64_t {spell.names[each.name]} = INT64_MAX;"
                for each in interface.open_extents
                if each in read
            ),
            *self._pointers(
                spell, {each.name: f"call->{self._names[each.name]}" for each in interface.buffers}
            ),
            *self._code(Statements(spell, {}, 0), interface.in_order),
            *self._closing(),
        ]
        title = comment("The source's own order, on the CPU: right for any call.")
        return f"{title}\n" + _function("static void polyacc_in_order(polyacc_run *run, void *given)", lines)

    def on_gpu(self, number: int, exported: Exported) -> str:
        interface, spell = self._interface, self._expressions(on_gpu=True)
        code, variant = exported.code, exported.variant
        assert code
        kernels = {
            kernel.name: Launchable(
                f"&polyacc_kernels_{number}[{at}]",
                kernel.parameters,
                len(kernel.layout.offsets) > len(kernel.parameters),
                f"{kernel.name}: {about.strategy}" + "".join(f", line {line}" for line in about.lines),
            )
            for at, (kernel, about) in enumerate(zip(code.kernels, variant.report.kernels, strict=True))
        }
        buffers = "buffers, POLYACC_COUNT(buffers)" if interface.buffers else "NULL, 0"
        places = {each.name: f"buffers[{at}].device" for at, each in enumerate(interface.buffers)}
        lines = [
            *self._opening(spell),
            *self._extents(spell, exported),
            *self._idleness(spell, exported),
            "",
            *(
                f"polyacc_assume(run, {spell(guard.condition)}, "
                f"{string(('assumed: ' if guard.holds else 'assumed false: ') + guard.reason)});"
                for guard in exported.guards
            ),
            "",
            *self._buffers(spell, exported),
            f"polyacc_begin(run, &polyacc_module_{number}, {buffers});",
            *self._pointers(spell, places),
            *self._code(Statements(spell, kernels, len(interface.buffers) + 1), variant.program.host),
            "",
            f"polyacc_commit(run, {buffers});",
            *self._closing(),
        ]
        sizes = (each.name for each in interface.scalars if each.type.is_integer)
        sample = " ".join(f"{name}={exported.values[name]}" for name in sizes)
        return _paragraphs(
            comment(f"---- For calls like {sample}" if sample else "---- For the GPU"),
            _module(number, exported, any(kernel.takes_fault_record for kernel in kernels.values())),
            _function(f"static void polyacc_on_gpu_{number}(polyacc_run *run, void *given)", lines),
        ).rstrip()

    def _expressions(self, on_gpu: bool) -> Expressions:
        interface = self._interface
        spell = Expressions(Identifiers(self._names), self.definitions, on_gpu, interface.function.position)
        sizes = set(interface.function.inputs).difference(interface.function.parameters)
        spell.bits = dict.fromkeys(sizes.difference(interface.open_extents), _SIZE_BITS)
        return spell

    def _opening(self, spell: Expressions) -> Iterator[str]:
        interface, names = self._interface, self._names
        yield "polyacc_arguments *call = given;"
        yield from (f"{self._fields[each.name]} = call->{names[each.name]};" for each in interface.scalars)
        yield from (
            f"{self._fields[each.name]} = 0;" for each in self._results if each not in interface.scalars
        )
        for stride, value in interface.derived.items():
            yield f"int64_t {spell.names[stride.name]} = {spell(value)};"
        for name in interface.pointers if interface.tests_pointers else ():
            message = (
                f"{interface.function.name}() was exported for pointers that are not null, but `{name}` is"
            )
            yield f"polyacc_check(run, call->{names[name]}, {string(message)});"

    def _extents(self, spell: Expressions, exported: Exported) -> Iterator[str]:
        """One that the user stated may read the caller's memory, and does so in a scope of its own."""
        on_host = self._expressions(on_gpu=False)
        on_host.names = spell.names
        for extent, formula in exported.extents.items():
            name, value = spell.names[extent.name], on_host(build.maximum(formula, 0))
            read = {expr.array for expr in walk.subexpressions(formula) if isinstance(expr, ir.Load)}
            if not read:
                yield f"int64_t {name} = {value};"
                continue
            places = {
                b.name: f"call->{self._names[b.name]}" for b in self._interface.buffers if read & {*b.arrays}
            }
            yield f"int64_t {name};"
            yield from ("{", *indented([*self._pointers(spell, places), f"{name} = {value};"]), "}")

    def _idleness(self, spell: Expressions, exported: Exported) -> Iterator[str]:
        """Judged by the arrays whose size the call decides: those that it writes, if there are any."""
        sized = {
            array.name: buffer
            for buffer in self._interface.buffers
            for array in buffer.arrays
            if walk.variables(*(build.substitute(extent, exported.extents) for extent in buffer.shape))
        }
        moved = [each for each in exported.variant.transfers if each.array in sized]
        telling = [each for each in moved if each.written] or moved
        if counts := dict.fromkeys(size_in_bytes(spell, 1, sized[each.array].shape) for each in telling):
            yield f"run->is_idle = {' && '.join(f'!{count}' for count in counts)};"

    def _buffers(self, spell: Expressions, exported: Exported) -> Iterator[str]:
        transfers = {each.array: each for each in exported.variant.transfers}
        rows = []
        for buffer in self._interface.buffers:
            moved = [transfers[array.name] for array in buffer.arrays if array.name in transfers]
            size = size_in_bytes(spell, buffer.item_bytes, buffer.shape) if moved else "0"
            # A struct has other fields, or padding, that must come back as it was.
            is_plain = (
                moved and len(buffer.arrays) == 1 and buffer.item_bytes == next(iter(buffer.arrays)).type.size
            )
            needs = spell(moved[0].needs_contents) if is_plain else "true"
            written = str(any(each.written for each in moved)).lower()
            rows.append(
                f"{{{string(buffer.name)}, call->{self._names[buffer.name]}, {size}, "
                f".needs_contents = {needs}, .is_written = {written}}},"
            )
        yield from ["polyacc_buffer buffers[] = {", *indented(rows), "};"] if rows else []

    def _pointers(self, spell: Expressions, places: dict[str, str]) -> Iterator[str]:
        for buffer in (each for each in self._interface.buffers if each.name in places):
            for array, offset in buffer.arrays.items():
                start = f"((char *){places[buffer.name]} + {offset})" if offset else places[buffer.name]
                yield f"{c_type(array.type)} *{spell.names[array.name]} = ({c_type(array.type)} *){start};"

    def _code(self, statements: Statements, body: ir.Body) -> Iterator[str]:
        yield from statements.declarations(body, (*self._interface.function.signature, *self._results))
        yield ""
        yield from statements.body(body)

    def _closing(self) -> Iterator[str]:
        return (f"call->{self._names[each.name]} = {self._names[each.name]};" for each in self._results)


def _module(number: int, exported: Exported, can_fault: bool) -> str:
    assert exported.code
    kernels, faults = f"polyacc_kernels_{number}", f"polyacc_faults_{number}"
    rows = (
        f"{{{string(kernel.name)}, .dynamic_shared_bytes = {kernel.dynamic_shared_bytes}, "
        f".is_cooperative = {str(kernel.is_cooperative).lower()}}},"
        for kernel in exported.code.kernels
    )
    messages = (f"{fault_message(fault)}," for fault in exported.code.faults)
    fields = f"polyacc_ptx_{number}, {kernels}, POLYACC_COUNT({kernels})"
    fields += f", .faults = {faults if can_fault else 'NULL'}"
    return "\n".join(
        [
            f"static const char *polyacc_ptx_{number}(void);",
            _function(f"static polyacc_kernel {kernels}[] =", rows) + ";",
            *[_function(f"static const char *const {faults}[] =", messages) + ";"] * can_fault,
            wrapped(f"static polyacc_module polyacc_module_{number} = {{{fields}}};"),
        ]
    )

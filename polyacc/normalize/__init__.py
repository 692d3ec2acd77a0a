"""Loop IR to simpler loop IR with the same meaning, for the calls that pass the guards. No isl here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from polyacc.ir import Expr, Function, Names, Var
from polyacc.normalize.counted import count_whiles
from polyacc.normalize.counters import close_inductions, unit_steps
from polyacc.normalize.exits import remove_exits
from polyacc.normalize.extremes import separate_extremes
from polyacc.normalize.flags import defer_flags
from polyacc.normalize.liveness import remove_dead_code
from polyacc.normalize.privatize import distinct_local_arrays, privatize
from polyacc.normalize.propagate import propagate
from polyacc.normalize.ragged import with_rows_checked
from polyacc.normalize.signs import with_natural_subscripts
from polyacc.normalize.updates import find_updates
from polyacc.normalize.witness import Witness


@dataclass(frozen=True)
class Loops:
    """A function, and what normalising has learnt about its loops."""

    function: Function
    #: The value of the source's loop variable, for each counter.
    source_counters: Mapping[Var, Expr]
    #: For each private scalar, the counter of the loop in whose iterations it lives.
    owners: Mapping[Var, Var]


def expose_indices(function: Function, witness: Witness) -> Loops:
    """Writes subscripts, bounds and conditions in terms of counters and parameters, wherever they are so."""
    names = Names("n")
    body = remove_exits(propagate(function.body, witness), names)
    body = propagate(count_whiles(body, witness, names), witness)
    body = distinct_local_arrays(remove_dead_code(body, function.results), names)
    body, source_counters = unit_steps(body, witness, names)
    body = remove_dead_code(propagate(close_inductions(body, names), witness), function.results)
    return Loops(replace(function, body=with_natural_subscripts(body)), source_counters, {})


def expose_scalars(loops: Loops, witness: Witness, exact: bool) -> Loops:
    """Removes temporaries, privatises the rest and finds updates. Loads move only once free of checks."""
    function = loops.function
    body = remove_dead_code(propagate(function.body, witness, values=True), function.results)
    names = Names("p")
    body = with_rows_checked(find_updates(separate_extremes(body), exact), witness, names)
    body, owners = privatize(defer_flags(body, names), function.results, {}, names)
    return replace(loops, function=replace(function, body=body), owners=owners)

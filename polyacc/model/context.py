"""polyacc's own isl context, its budget, and small conveniences.

Counters, sizes and coordinates are all isl *parameters* until a set needs a tuple, so that an expression
has one form wherever it stands. Every isl name is made up here; none comes from the user.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

import islpy as isl

#: isl's own count of allocations and pivots. Spending it all takes about a second.
OPERATIONS_PER_STEP = 1_000_000
#: Processor time for all steps of one attempt at a function.
SECONDS_PER_ATTEMPT = 30.0

#: An isl context serves one thread at a time.
_LOCK = threading.RLock()

CONTEXT = isl.Context()
CONTEXT.set_on_error(isl.on_error.CONTINUE)
# Rewriting a floor as a remainder can pick the wrong variable, which gives wrong loop conditions.
CONTEXT.set_ast_build_prefer_pdiv(0)
EVERYTHING = isl.Set.universe(isl.Space.unit(CONTEXT))
NOTHING = isl.Set.empty(isl.Space.unit(CONTEXT))

PARAM = isl.dim_type.param
DIM = isl.dim_type.set
IN = isl.dim_type.in_
OUT = isl.dim_type.out


class OutOfBudget(Exception):
    pass


_deadline = math.inf


@contextlib.contextmanager
def budget() -> Iterator[None]:
    """Holds the context for one attempt. Raises OutOfBudget if a step, or all of them, take too long."""
    global _deadline
    with _LOCK:
        outer, _deadline = _deadline, time.thread_time() + SECONDS_PER_ATTEMPT
        try:
            renew_budget()
            yield
        except isl.Error as error:
            if "maximal number of operations" in str(error):
                raise OutOfBudget from None
            raise
        except RecursionError:
            raise OutOfBudget from None
        finally:
            _deadline = outer


def renew_budget() -> None:
    """Starts a step."""
    if time.thread_time() > _deadline:
        raise OutOfBudget
    CONTEXT.reset_operations()
    CONTEXT.set_max_operations(OPERATIONS_PER_STEP)


def identifier(name: str) -> isl.Id:
    # Unlike `isl.Id(name)`, this equals the same name in parsed text.
    return isl.Id.read_from_str(CONTEXT, name)


def tuple_of(name: str, dims: Sequence[str]) -> isl.MultiId:
    return isl.MultiId(f"{{ {name}[{', '.join(dims)}] }}", CONTEXT)


def number(value: int) -> isl.Val:
    return isl.Val(str(int(value)), CONTEXT)


@functools.lru_cache(maxsize=1024)
def constant(value: int) -> isl.PwAff:
    return isl.PwAff.val_on_domain(EVERYTHING, number(value))


@functools.lru_cache(maxsize=1024)
def symbol(name: str) -> isl.PwAff:
    return isl.PwAff.param_on_domain_id(EVERYTHING, identifier(name))


def parameter_names(of: isl.Set | isl.Map | isl.PwAff) -> list[str]:
    space = of.get_space()
    return [str(space.get_dim_name(PARAM, at)) for at in range(space.dim(PARAM))]


def eliminate(values: isl.Set, names: Iterable[str]) -> isl.Set:
    """The set for some value of each named parameter."""
    for name in names:
        values = values.project_out_param_id(identifier(name))
    return values


def union(sets: Iterable[isl.Set]) -> isl.Set:
    return functools.reduce(isl.Set.union, sets).coalesce()


def extremes(values: isl.Set) -> tuple[isl.PwAff, isl.PwAff]:
    """The least and greatest member of a bounded set of one dimension, where it has members."""
    return values.dim_min(0).coalesce(), values.dim_max(0).coalesce()


def most_values(low: isl.PwAff, high: isl.PwAff) -> int | None:
    """The most integers that lie between the limits in any call, if there is such a number."""
    most = high.sub(low).floor().max_val()
    return most.to_python() + 1 if most.is_int() else None


def project(values: isl.Set, kept: Sequence[int]) -> isl.Set:
    """Onto some of its dimensions, in a tuple without a name."""
    for at in reversed(range(values.dim(DIM))):
        if at not in kept:
            values = values.project_out(DIM, at, 1)
    return values.reset_tuple_id() if values.has_tuple_id() else values


def bounding_box(values: isl.Set) -> isl.Set:
    names = [f"box{at}" for at in range(values.dim(DIM))]
    box = EVERYTHING
    for at, name in enumerate(names):
        box = box.intersect(between(name, *extremes(project(values, [at]))))
    return eliminate(box.unbind_params(tuple_of("", names)), names)


def between(name: str, low: isl.PwAff, high: isl.PwAff) -> isl.Set:
    return symbol(name).ge_set(low).intersect(symbol(name).le_set(high))

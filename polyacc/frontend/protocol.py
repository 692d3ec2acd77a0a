"""What the rest of polyacc needs from a front end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from polyacc.ir import Function

#: For the extent of a returned array that depends on the data.
FIRST_GUESS = 16


@dataclass(frozen=True, slots=True)
class BoundCall:
    """A call's arguments, matched to the parameters of the function that serves them."""

    #: The very same object for as long as the arguments' types and all else that it was made from hold.
    function: Function
    #: A Python number within its type's range for each scalar parameter, by name.
    scalars: Mapping[str, int | float]
    #: For each array parameter, by name, a view of the argument with the parameter's rank, whose items have
    #: the size of its type. An argument that is not NumPy's (a device array) gives a view of its own kind.
    #: `function.outputs` are not among them until the call has allocated them.
    arrays: Mapping[str, Any]
    #: What else the forms of the returned value name.
    objects: Mapping[str, Any] = field(default_factory=dict)
    #: The values of `function.sizes` in the latest call that returned, from which `scalars` has its guesses.
    sizes: dict[str, int] = field(default_factory=dict)
    #: Says whether all else that `function` was made from, such as globals, still holds. None if it must.
    unchanged: Callable[[], bool] | None = None
    #: The scalars that the arguments' shapes were checked against.
    extents: Collection[str] = ()


class Source(Protocol):
    """One function of the user's."""

    @property
    def name(self) -> str: ...

    def argument_names(self) -> Sequence[str]:
        """What an argument `a` feeds in the IR is called `a`, or `a.` and the name of a part.

        One that is bound in parts and returned as itself is the object `a.`.
        """

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """An argument for each of those names. Raises TypeError."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        """Raises CompileError for the source; TypeError, ValueError or OverflowError, naming an argument."""

    @property
    def reference(self) -> Callable[..., Any] | None:
        """The function as plain Python, where it is written in Python."""

"""Contractions: reductions whose operands are each reused along a parallel axis.

    parallel (batch..., rows..., columns...)
        anything without loops              the prologue
        for summed...: t op= f(a(rows, summed), b(columns, summed))
        anything without loops              the epilogue

Only the model is consulted, so the source's loop order and layout do not matter.
"""

from polyacc.schedule.strategies.contraction.forms import Contraction
from polyacc.schedule.strategies.contraction.recognize import find_contraction
from polyacc.schedule.strategies.contraction.tiles import tiled_for_the_call

__all__ = ["Contraction", "find_contraction", "tiled_for_the_call"]

"""The check of a CPU thread's loops must reject wrong orders, whatever made them."""

from polyacc.model.context import budget, number
from polyacc.schedule.cpu.checks import nest_respects
from polyacc.schedule.cpu.nest import Loop
from polyacc.schedule.group import combination, loop_coordinate
from tests.middle_end import floats, scheduled_region


def slanted(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 1):
            a[i, j] = a[i - 1, j + 1]


def test_loops_may_not_be_reversed_interchanged_or_overlapped_against_a_dependence():
    region = scheduled_region(slanted, floats(9, 9)).region

    def loop(factors, body=region.statements, **marks):
        terms = [
            (number(factor), loop_coordinate(region.statements, at)) for at, factor in enumerate(factors)
        ]
        return (Loop(combination(terms), body, {}, **marks),)

    def is_valid(nest):
        return all(nest_respects(nest, d, d.relation) for d in region.dependences)

    i, j, vector = (1, 0), (0, 1), {"is_parallel": True, "is_vector": True}
    with budget():
        assert is_valid(loop(i, loop(j, **vector)))
        assert is_valid(loop(i, loop((2, 1)), lanes=4))
        assert not is_valid(loop((-1, 0), loop(j)))
        assert not is_valid(loop(j, loop(i)))
        assert not is_valid(loop(i, loop(j), **vector))
        assert not is_valid(loop(i, loop(j), lanes=4))
        assert not is_valid(loop(i, loop((2, 1), **vector), lanes=4))

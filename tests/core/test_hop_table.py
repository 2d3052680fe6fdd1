import random

from opshell.core.errors import Place
from opshell.core.hop_table import table_of
from opshell.core.records import Hop, Site, Stats


def hop(name, *children, start=0, **fields):
    return Hop(Site(name, "CPU", ("CPU",), "CPU", None), (name,), start, 9, 4, list(children) or (), **fields)


def test_records_come_back_from_their_table():
    inner = hop("b", error="E: x", raised=True, stats=(Stats(0.0, 1.0, 0.5, 1, 0, "ab"), None), results=("f32[]", "1"))
    hops = [hop("a", inner, hop("c", hop("d")), caller=Place("f.py", 3), module="m", phase="backward"), hop("e")]
    assert table_of(hops).hops == hops


def test_a_hop_ends_where_the_next_one_outside_it_starts():
    def tree(depth):
        return hop("a", *(tree(depth + 1) for _ in range(random.randrange(4 - depth // 2))))

    random.seed(1)
    table = table_of([tree(0) for _ in range(30)])
    depths = [*table.depth.tolist(), 0]
    rows = range(len(table))
    assert table.end.tolist() == [
        next(end for end in range(r + 1, len(depths)) if depths[end] <= depths[r]) for r in rows
    ]


def test_threads_are_put_in_the_order_of_time_with_their_errors():
    late, early = hop("late", hop("inside", start=9), start=5), hop("early", start=1, thread="t", error="E")
    assert table_of([late, early]).in_time_order().hops == [early, late]


def test_an_empty_table_has_no_hops():
    assert not table_of([]).in_time_order().hops

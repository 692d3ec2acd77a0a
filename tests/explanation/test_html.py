from html.parser import HTMLParser

import numpy as np

import polyacc
from polyacc.cli import main


def explanation(function, *args, target="sim", **options):
    return polyacc.jit(function, target=target, **options).explain(*args)


def arrows(picture):
    return {(a.kind, a.sink[0] - a.source[0], a.sink[1] - a.source[1]) for a in picture.arrows}


def choice(found, name):
    return next(each["value"] for each in found.to_dict()["choices"] if each["name"] == name)


def edges(picture):
    """The counters at which a tile starts, down the first column and along the first row."""
    tiles = {dot.cell: dot.tile for dot in picture.dots}
    down = [row.value for at, row in enumerate(picture.rows) if at and tiles[at, 0] != tiles[at - 1, 0]]
    return down, [value for at, value in picture.columns.items() if at and tiles[0, at] != tiles[0, at - 1]]


def tags(html):
    found = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *(name for name, _ in attributes)])
    parser.feed(html)
    return found


def test_a_wavefront_has_its_dependences_its_tiles_and_a_diagonal():
    def paths(a):
        for i in range(1, a.shape[0]):
            for j in range(1, a.shape[1]):
                a[i, j] = max(a[i - 1, j], a[i, j - 1])

    found = explanation(paths, np.ones((900, 900)))
    (picture,) = found._draw()
    down, across = map(int, choice(found, "wavefront.tile").split("x"))
    assert arrows(picture) == {("flow", 1, 0), ("flow", 0, 1)}
    assert edges(picture) == ([down], [across])
    front = [dot.cell for dot in picture.dots if dot.is_in_step]
    assert len(front) > 1 and len(set(map(sum, front))) == 1


def test_each_sweep_of_a_stencil_has_a_row():
    def smooth(a, b, steps):
        for _ in range(steps):
            for i in range(1, len(a) - 1):
                b[i] = a[i - 1] + a[i + 1]
            for i in range(1, len(a) - 1):
                a[i] = b[i]

    found = explanation(smooth, np.ones(100_000), np.ones(100_000), 100)
    (picture,) = found._draw()
    assert {each[1:] for each in arrows(picture) if each[0] == "flow"} == {(1, -1), (1, 0), (1, 1)}
    assert len({row.line for row in picture.rows}) == 2
    assert edges(picture)[0] == [choice(found, "stencil.steps")]
    assert {dot.cell[0] for dot in picture.dots if dot.is_in_step} == {picture.focus[0]}


def test_a_serial_loop_is_a_chain_and_overlapping_arrays_have_no_picture():
    def chain(a, b):
        for t in range(len(a) - 2, -1, -1):
            a[t] = np.sin(b[t] + a[t + 1])

    a = np.ones(100)
    found = explanation(chain, a, a.copy(), target="cpu")
    (picture,) = found._draw()
    assert arrows(picture) == {("flow", 0, 1)} and (picture.columns[0], picture.columns[1]) == (98, 97)
    assert sum(dot.is_in_step for dot in picture.dots) == 1
    assert "<code>t</code> serial" in found._repr_html_() and "svg" in tags(found._repr_html_())
    assert "svg" not in tags(explanation(chain, a[1:], a[:-1], target="cpu")._repr_html_())
    assert "svg" not in tags(explanation(chain, a[:0], a[:0].copy(), target="cpu")._repr_html_())


def test_the_page_stands_alone_and_the_source_stays_text(tmp_path, capsys):
    path = tmp_path / "<script>`<b>`.c"
    path.write_text(
        "void f(int n, float *a) {\n"
        '  // </td><img src="x"> \N{GREEK SMALL LETTER PI}\n'
        "  for (int i = 0; i<n; i++) a[i] = 0; /* <iframe> */\n"
        "}\n",
        encoding="utf-8",
    )
    assert main(["explain", str(path), "--html"]) == 0
    page = capsys.readouterr().out
    assert page.startswith("<!doctype html>") and page.isascii()
    assert "&lt;img src=&quot;x&quot;&gt; &#960;" in page and "no dependence joins" in page
    assert not tags(page) & {"script", "b", "img", "iframe", "link", "src", "href", "id"}
    assert main(["explain", str(path), "--html", "--json"]) == 2

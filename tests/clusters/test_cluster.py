"""On a real cluster of two processes."""

import numpy as np
import pytest

import polyacc

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

_SCRIPT = """
def mean(left, right):
    return (left + right) / 2

@polyacc.jit
def smooth(a, b):
    for i in range(1, len(a) - 1):
        b[i] = mean(a[i - 1], a[i + 1])
"""


def test_workers_need_no_source_and_compile_once(tmp_path):
    def count_compiles():
        from polyacc import pipeline

        compile_variant, pipeline.compiled = pipeline.compile_variant, []
        pipeline.compile_variant = lambda f, *rest: (
            pipeline.compiled.append(f.name) or compile_variant(f, *rest)
        )

    def compiled():
        from polyacc import pipeline

        return sorted(pipeline.compiled)

    def result_of(function, *args):
        function(*args)
        return args[-1]

    script, c_file = tmp_path / "script.py", tmp_path / "twice.c"
    script.write_text(_SCRIPT)
    c_file.write_text("int twice(int n) { return 2 * n; }")
    main = {"__name__": "__main__", "polyacc": polyacc}
    exec(compile(_SCRIPT, script, "exec"), main)
    smooth, twice = main["smooth"], polyacc.load(c_file, _ordered=True).twice
    a = np.arange(90.0) ** 2
    expected = np.zeros(90)
    smooth.py_func(a, expected)
    blocks = polyacc.dask.map_blocks(smooth, da.from_array(a, 15), da.zeros(90, chunks=15))
    script.unlink()
    c_file.unlink()

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "local_directory": str(tmp_path)}
    silent = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(**options, **silent) as cluster, distributed.Client(cluster) as client:
        client.run(count_compiles)
        for worker in [*client.nthreads()] * 2:
            task = client.submit(result_of, smooth, a, np.zeros(90), workers=[worker], pure=False)
            np.testing.assert_array_equal(task.result(), expected)
            assert client.submit(twice, 21, workers=[worker], pure=False).result() == 42
        np.testing.assert_array_equal(blocks.compute(), expected)
        assert list(client.run(compiled).values()) == [["smooth", "twice"]] * 2

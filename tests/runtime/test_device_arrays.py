import copy
import pickle

import numpy as np
import pytest

import polyacc


def add(x, total):
    for i in range(len(x)):
        total[i] += x[i]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4),
        np.arange(12).reshape(3, 4).T[::-1],
        np.arange(5, dtype=">u2"),
        np.zeros((0, 3), np.float16),
        np.array(True),
        np.ones(3, "i2, f8"),
    ],
    ids=["dense", "strided", "swapped", "empty", "scalar", "records"],
)
def test_comes_back_equal_dense_and_native(array):
    on_device = polyacc.to_device(array)
    back = on_device.numpy()
    assert (on_device.shape, on_device.ndim, on_device.size) == (array.shape, array.ndim, array.size)
    assert back.flags.c_contiguous
    assert back.dtype.isnative
    assert np.array_equal(back, array)


def test_shares_nothing_with_the_host_or_with_copies():
    source = np.ones(64)
    array = polyacc.to_device(source)
    copies = [copy.deepcopy(array), pickle.loads(pickle.dumps(array)), polyacc.to_device(array)]
    source[:] = array.numpy()[:] = 5
    polyacc.jit(add)(np.ones(64), array)
    assert (np.asarray(array) == 2).all()
    assert all((other.numpy() == 1).all() for other in copies)


def test_stays_on_the_device_between_calls(target, monkeypatch):
    monkeypatch.setenv("POLYACC_TARGET", target)
    function = polyacc.jit(add)
    x, total = polyacc.to_device(np.arange(100.0)), polyacc.to_device(np.zeros(100))
    assert [function.profile(x, total).transfer_bytes for _ in range(3)] == [0, 0, 0]
    assert (total.numpy() == 3 * np.arange(100)).all()


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_views_share_memory(target):
    array = polyacc.to_device(np.ones((8, 8), np.int32))
    polyacc.jit(add, target=target)(array.reshape(64), array.reshape(-1))
    assert (array.view(np.uint32).numpy() == 2).all()


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("aligned", [True, False])
def test_fields_are_written_apart(target, aligned):
    records = np.ones(70, np.dtype([("tag", "u1"), ("x", "f8"), ("total", "f8")], align=aligned))
    array = polyacc.to_device(records)
    polyacc.jit(add, target=target)(array["x"], array["total"])
    records["total"] = 2
    assert np.array_equal(array.numpy(), records)


def test_refuses_what_it_cannot_do():
    with pytest.raises(TypeError, match="array of numbers"):
        polyacc.to_device(["text"])
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        polyacc.to_device(np.ones(3))[0]

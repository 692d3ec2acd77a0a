import gc
import weakref

from polyacc.runtime.streams import STREAM, Streams


class Borrowed:
    address, stream, nbytes = 4096, STREAM, 8


def test_an_array_that_is_used_again_outlives_the_event_of_its_first_use(monkeypatch):
    monkeypatch.setattr(Streams, "_has_releaser", True)  # The test plays that thread.
    array = Borrowed()
    alive, later_uses = weakref.ref(array), [array]

    def driver(request, *args):
        if request == "cuEventSynchronize" and later_uses:
            streams.hand_back([later_uses.pop()])

    streams = Streams(driver, lambda: None, held_limit=100)
    streams.hand_back([array])
    del array
    for is_needed in (True, False):
        streams._release_finished("event")
        gc.collect()
        assert (alive() is not None) == is_needed

"""The integer tables that the counters and the checks read. The loops know the enums as plain numbers."""

from polyacc.codegen.abi import Event
from polyacc.codegen.code import Action

# The columns of the trace.
EVENT, SITE, THREAD, VALUE = range(4)

AT_SITE, OUT_OF_BOUNDS, FAULT = int(Event.SITE), int(Event.OUT_OF_BOUNDS), int(Event.FAULT)
BLOCK_BEGINS, WARP_BEGINS = int(Event.BLOCK_BEGINS), int(Event.WARP_BEGINS)
LANES_RELEASED, BLOCK_RELEASED = int(Event.LANES_RELEASED), int(Event.BLOCK_RELEASED)
GRID_RELEASED = int(Event.GRID_RELEASED)

READ, WRITE, ATOMIC, ALLOCATE = int(Action.READ), int(Action.WRITE), int(Action.ATOMIC), int(Action.ALLOCATE)
BLOCK_BARRIER, WARP_BARRIER = int(Action.BLOCK_BARRIER), int(Action.WARP_BARRIER)
GRID_BARRIER = int(Action.GRID_BARRIER)
BEGIN_COPY, LAND_COPY = int(Action.BEGIN_COPY), int(Action.LAND_COPY)

GLOBAL, SHARED, PRIVATE = range(3)
SPACES = {"global": GLOBAL, "table": GLOBAL, "shared": SHARED, "private": PRIVATE}

# The columns of the table of sites: first the site's own, then those of its array.
ACTION, SIZE, ALIGNMENT = range(3)
(
    SPACE,
    ITEM_SIZE,
    ADDRESS,  # of the element [0, ..., 0]
    LOWEST,  # the offset of the lowest element from that one, in bytes
    LENGTH,  # the elements from the lowest to the highest
    WRITTEN,  # where its flags start in `written`, or UNTRACKED if it is initialised throughout
    HISTORY,  # where its rows start in `history`, or UNTRACKED if it cannot be raced for
) = range(3, 10)
SITE_COLUMNS = 10
UNTRACKED = -1

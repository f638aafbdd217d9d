"""The compiled loops in which threads take the shares of a job from a board, without Python's lock.

A job is a list of integers: the address of a function's `run_listed`, the number of shares, the length of a
share's arguments, the address of each thread's workspace, and then the arguments of each share.
"""

from typing import Any

from symplateau.simd.lanes import WHOLE, Lanes, call_at, repeat_while, when, where, whole
from symplateau.simd.memory import Memory

_UNCLAIMED, _UNFINISHED, _JOB = range(3)  # the board's entries
_IDLE_LOOKS = 2_000  # about a millisecond, which spans the Python between two steps of an optimizer


def lead(given: Any) -> None:
    """Post the job, work on it from its first share on, and return once every share is finished."""
    board, job = given.board.memory, given.job.memory
    board[_JOB], board[_UNFINISHED] = job.address(), job[1]
    board.at(_UNCLAIMED).publish(job[1] - 1)
    _run(board, whole(0), whole(0), given.seats)
    for _ in repeat_while(lambda: board.at(_UNFINISHED).watch() > 0):
        _look(given, whole(0))


def serve(given: Any) -> None:
    """Take shares of one job after another, until none has come for a while.

    On a busy machine each look takes milliseconds, so the wait also ends with the clock's second.
    """
    looks, second = (Memory.on_stack(1, kind=WHOLE) for _ in range(2))
    looks[0], second[0] = 0, call_at(given.clock, whole(0))
    for _ in repeat_while(lambda: looks[0] < _IDLE_LOOKS):
        seen, now = _look(given, given.seat), call_at(given.clock, whole(0))
        looks[0] = where(seen, whole(0), where(now == second[0], looks[0] + 1, whole(_IDLE_LOOKS)))
        second[0] = now


def _look(given: Any, seat: Lanes) -> Lanes:
    """Run a share if there is one, and say so. If not, offer the processor to other threads."""
    board = given.board.memory
    with when(seen := board.at(_UNCLAIMED).watch() > 0, likely=None):
        left = board.at(_UNCLAIMED).count_down()
        with when(left > 0, likely=None):  # only now is the job sure to outlive this thread's reading it
            _run(board, Memory.from_address(board[_JOB])[1] - left, seat, given.seats)
    with when(~seen, likely=None):
        call_at(given.give_way)
    return seen


def _run(board: Memory, share: Lanes, seat: Lanes, seats: Lanes) -> None:
    job = Memory.from_address(board[_JOB])
    call_at(job[0], job.at(3 + seats + share * job[2]).address(), job[3 + seat])
    board.at(_UNFINISHED).count_down()

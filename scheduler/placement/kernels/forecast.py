"""One possible future of the waiting line, by counts of accelerators alone."""

from typing import NamedTuple

import numpy as np

from scheduler.placement.jit import Flags, Floats, Ints, kernel


class Kinds(NamedTuple):
    """Of waiting pod."""

    size: Ints
    """[kinds]: accelerators for each pod."""
    domain: Ints
    """[kinds, nodes]: the domain that the whole job must stay in, or -1 where it may not run."""
    rivals: Flags
    """[kinds, kinds]: they share nodes."""


class Jobs(NamedTuple):
    """Those that run, and then those that wait, in order."""

    first_seat: Ints
    """[jobs + 1]: where each one's pods begin in the next two."""
    node: Ints
    size: Ints
    quota: Ints
    """[jobs, limits]: what each counts for."""
    kind: Ints
    """[waiting]."""


@kernel
def _give(free: Ints, room: Ints, kinds: Kinds, node: int, amount: int) -> None:
    for kind in range(len(kinds.size)):
        if kinds.domain[kind, node] >= 0:
            size = kinds.size[kind]
            room[kind, kinds.domain[kind, node]] += max(free[node] + amount, 0) // size - max(free[node], 0) // size
    free[node] += amount


@kernel
def _seat(free: Ints, room: Ints, kinds: Kinds, jobs: Jobs, job: int, kind: int) -> None:
    """In the tightest domain, and on part-used nodes first."""
    seat, end, size, home = jobs.first_seat[job], jobs.first_seat[job + 1], kinds.size[kind], -1
    for domain in range(room.shape[1]):
        if room[kind, domain] >= end - seat and (home < 0 or room[kind, domain] < room[kind, home]):
            home = domain
    most = size
    while seat < end:
        for node in range(len(free)):
            while seat < end and kinds.domain[kind, node] == home and size <= free[node] <= most:
                _give(free, room, kinds, node, -size)
                jobs.node[seat] = node
                seat += 1
        most += (most + 1) // 2


@kernel
def play_out(
    free_now: Ints, headroom_now: Ints, kinds: Kinds, jobs: Jobs, lasts: Floats, by_end: Ints, strict: bool
) -> tuple[Floats, Ints]:
    """When each waiting job starts, and for each seat the job whose end it waited for, or -1.

    lasts [jobs] is how much longer each runs, and by_end the running ones in that order. If `strict`, no job passes
    one that waits for the same nodes. The waiting jobs' nodes are written into `jobs`.
    """
    running, waiting = len(by_end), len(jobs.kind)
    free, headroom = np.zeros(len(free_now), np.int64), headroom_now.copy()
    room = np.zeros((len(kinds.size), kinds.domain.max() + 2), np.int64)
    for node in range(len(free)):
        _give(free, room, kinds, node, free_now[node])
    starts, ends = np.full(waiting, np.inf), np.full(waiting, np.inf)
    left_by, after = np.full(len(free), -1), np.full(len(jobs.node), -1)
    most = np.zeros(len(kinds.size), np.int64)
    now, ended, gone, left = 0.0, -1, 0, waiting
    while True:
        most[:] = -1  # Worked out when it is needed.
        passed_over = np.zeros(len(kinds.size), np.bool_)
        for place in range(waiting):
            job, kind = running + place, jobs.kind[place]
            if starts[place] < np.inf or passed_over[kind]:
                continue
            allowed = True
            for limit in range(len(headroom)):
                allowed &= jobs.quota[job, limit] <= max(headroom[limit], 0)
            if most[kind] < 0:
                most[kind] = room[kind].max()
            if allowed and most[kind] >= jobs.first_seat[job + 1] - jobs.first_seat[job]:
                _seat(free, room, kinds, jobs, job, kind)
                on_its_nodes = False
                for seat in range(jobs.first_seat[job], jobs.first_seat[job + 1]):
                    after[seat] = left_by[jobs.node[seat]]
                    on_its_nodes |= after[seat] == ended
                if not on_its_nodes:  # It waited for quota, or for its turn.
                    after[jobs.first_seat[job]] = ended
                for limit in range(len(headroom)):
                    headroom[limit] -= jobs.quota[job, limit]
                starts[place], ends[place], left, most[:] = now, now + lasts[job], left - 1, -1
            elif allowed and strict:
                for other in range(len(passed_over)):
                    passed_over[other] |= kinds.rivals[kind, other]
        soonest = int(ends.argmin())
        if left and gone < running and lasts[by_end[gone]] <= ends[soonest]:
            ended, now, gone = by_end[gone], lasts[by_end[gone]], gone + 1
        elif left and ends[soonest] < np.inf:
            ended, now, ends[soonest] = running + soonest, ends[soonest], np.inf
        else:
            return starts, after
        for seat in range(jobs.first_seat[ended], jobs.first_seat[ended + 1]):
            _give(free, room, kinds, jobs.node[seat], jobs.size[seat])
            left_by[jobs.node[seat]] = ended
        for limit in range(len(headroom)):
            headroom[limit] += jobs.quota[ended, limit]

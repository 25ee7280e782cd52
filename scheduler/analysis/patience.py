"""Whether a patient gang is likely to get the fewest leaves in time, and which."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache

from scheduler.analysis.backlog import backlog, odds_worth_waiting
from scheduler.analysis.earmarks import Earmark
from scheduler.analysis.forecast import FEWEST_SEEN
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.gangs.demand import Demand
from scheduler.placement.closeness import clear_fewest_leaves
from scheduler.queues.footing import Grant

_LEAST_CHANCE = 0.25
"""For counting on work to end well before its deadline."""
_SCALE = 1000


def choose_closer(snapshot: Snapshot, demand: Demand, grants: Sequence[Grant], until: float) -> Earmark | None:
    """The leaves likeliest to be free by then. Work with no deadline may end at any time, however seldom it does."""
    now = snapshot.now
    seen_in = cache(lambda queue: sorted(run.seconds for run in snapshot.run_times.get(queue, ())))

    def end(occupant: Occupant) -> float:
        return max(math.inf if (known := pod.gone_by(now)) is None else known for pod in occupant.pods)

    def chance(occupant: Occupant) -> float:
        pod, seen = occupant.pods[0], seen_in(occupant.pods[0].queue)
        if end(occupant) <= until or len(seen) < FEWEST_SEEN:
            return float(end(occupant) <= until or end(occupant) == math.inf)
        began = pod.started or pod.created
        outlasted = bisect_right(seen, now - began)
        odds = (bisect_right(seen, until - began) - outlasted + 0.5) / (len(seen) - outlasted + 1)
        return odds if odds >= _LEAST_CHANCE or end(occupant) == math.inf else 0

    everyone = snapshot.occupants(lambda pod: not pod.restarts or pod.uid in snapshot.gang_of, spare=None)
    likely = [(occupant, odds) for occupant in everyone if (odds := chance(occupant))]
    blockers = [occupant.blocker(0, 1 - _SCALE * math.log(odds)) for occupant, odds in likely]
    costly = demand.patience_in(snapshot.settings) and backlog(snapshot, grants[0].claimant.owner, demand)
    needed = odds_worth_waiting(demand, now)
    for grant in (grant for grant in grants if not grant.excess):
        clearing = clear_fewest_leaves(snapshot.view_for(grant).without(snapshot.leaving), demand.request, blockers)
        if clearing and (not costly or math.prod(likely[at][1] for at in clearing.chosen) > needed):
            ends = [end(likely[index][0]) for index in clearing.chosen]
            latest = max((known for known in ends if known <= until), default=-math.inf)
            return Earmark(grant, clearing.nodes, max(latest, now) if max(ends, default=now) <= until else None, latest)
    return None

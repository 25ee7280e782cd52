"""Which versions of Kubernetes Berth's own checks can stand in for."""

import re

from scheduler.model.objects import Named

OLDEST_MINOR, NEWEST_MINOR = 30, 37
"""Those whose scheduling rules were read in their source."""
UNREAD_VERSION = Named("API server", "", "of a version that was not read")
"""The store has this while the cluster may have rules that Berth does not know of."""


def minor_of(version: str) -> int | None:
    """From the API server's gitVersion."""
    found = re.match(r"v1\.(\d{1,4})\b", version)
    return int(found[1]) if found else None

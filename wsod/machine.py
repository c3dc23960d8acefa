"""What this process may use of the machine."""

import os


def usable_cores() -> int:
    """On a cluster this is the job's share, where `os.cpu_count` gives the whole node."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

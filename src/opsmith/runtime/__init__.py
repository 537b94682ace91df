"""From a caller's arguments to a plan, and from a plan to results."""

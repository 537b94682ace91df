"""From nodes to a function: `passes` traces them, `program` writes it, `runner` caches it."""

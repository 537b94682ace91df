"""The five problems that every operator becomes, and how each is tiled into kernel launches.

In `map`, `gather`, `scatter`, `scan` and `rank`, `__init__.py` states the problem, and `cpu` and
`gpu` tile it. Those two are mostly imported on first use, to keep start-up short. `shared` has
their common parts, and `general` tiles every problem for bundles. Nothing here needs a device or a
compiler.
"""

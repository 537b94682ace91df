"""The five problems that every operator becomes, and how each is tiled into kernel launches.

`map`, `gather`, `scatter`, `scan` and `rank` are the families. `launch` is what they produce;
`coordinates`, `combiners` and `sort` are parts that several share. `recurrence` is the scan behind
`cumprod`'s gradient, and `general` tiles every problem for bundles. Nothing here needs a device or
a compiler.
"""

"""Races opsmith against the other libraries that are installed, checking results as it goes.

`cases` and `sweep` describe calls, each as a `problem`. A `race` makes its `data`, gives it to the
`libraries`, which spell it in their idioms, and does the `checking` and `timing`. The outcomes form
a `record`, which becomes a `report` or a `chart`. `takeovers` times `opsmith.accelerate` instead.
"""

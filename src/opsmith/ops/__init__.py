"""The declarations: each operator checks its arguments and states its family's problem."""

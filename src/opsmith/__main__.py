"""`python -m opsmith`, the same program as `opsmith`."""

from opsmith.cli import app

if __name__ == "__main__":
    app(prog_name="opsmith")

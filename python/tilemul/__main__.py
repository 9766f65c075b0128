"""`python -m tilemul`, which is the same as the `tilemul` command."""

from tilemul.cli import app

app(prog_name="tilemul")

"""Kinds of option that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

Names = list[str] | None
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda[:N] or xpu[:N]. Default: the first.")]


def choice(flag: str, choices: Iterable[str], text: str) -> Any:
    """An option whose value, or each of whose comma-separated values, is one of its choices."""
    names = tuple(choices)

    def check(given: str | list[str] | None) -> str | list[str] | None:
        values = [given] if isinstance(given, str) else ",".join(given).split(",") if given else []
        for value in values:
            if value not in names:
                raise typer.BadParameter(f"{value!r} is not one of {', '.join(names)}")
        return given if isinstance(given, str) else values or None

    return typer.Option(flag, help=f"{text} One of: {', '.join(names)}.", callback=check, show_default=False)

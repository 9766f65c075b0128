"""tm.config: the library's table of settings, as attributes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tilemul import _native


class Settings:
    """One scope of settings. Read and assign them as attributes; `del` undoes an assignment.

    A value comes from the thread's newest patch, else an assignment, else a TILEMUL_* environment variable.
    The cpu, cuda and xpu scopes inherit the shared values, live, where they have none of their own.
    """

    __slots__ = ("_prefix",)
    _prefix: str

    def __init__(self, prefix: str) -> None:
        object.__setattr__(self, "_prefix", prefix)

    def _names(self) -> list[str]:
        """Of this scope and those inside it, as seen from here."""
        names = _native.setting_names()
        return [name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)]

    @contextmanager
    def _naming(self, name: str) -> Iterator[str]:
        """The library's error offers the nearest name, but hasattr() and its like need an AttributeError."""
        try:
            yield self._prefix + name
        except ValueError as error:
            if name in self._names():
                raise
            raise AttributeError(str(error)) from None

    def __getattr__(self, name: str) -> Any:
        with self._naming(name) as qualified_name:
            return _native.get_setting(qualified_name)

    def __setattr__(self, name: str, value: Any) -> None:
        with self._naming(name) as qualified_name:
            _native.set_setting(qualified_name, value)

    def __delattr__(self, name: str) -> None:
        with self._naming(name) as qualified_name:
            _native.reset_setting(qualified_name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in self._names() if "." not in name)]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self._prefix,)

    def __repr__(self) -> str:
        """The scope's own settings, and those of inner scopes that differ from them."""
        values = {name: getattr(self, name) for name in self._names()}
        return "\n".join(
            f"{name} = {value!r}"
            for name, value in sorted(values.items(), key=lambda item: "." in item[0])
            if "." not in name or value != values.get(name.partition(".")[2], ...)
        )

    def reset(self) -> None:
        """Undo every assignment in this scope and in those inside it."""
        for name in self._names():
            delattr(self, name)

    @contextmanager
    def patch(self, changes: Mapping[str, Any] | None = None, /, **more: Any) -> Iterator[None]:
        """Change settings on this thread: `patch(max_sms=100)`, or `patch({"cuda.deny": "*_split*"})`."""
        patch = _native.Patch(
            {self._prefix + name: value for name, value in {**(changes or {}), **more}.items()}
        )
        try:
            yield
        finally:
            patch.end()


class SharedSettings(Settings):
    __doc__ = Settings.__doc__
    __slots__ = ()

    cpu = Settings("cpu.")
    cuda = Settings("cuda.")
    xpu = Settings("xpu.")


config = SharedSettings("")

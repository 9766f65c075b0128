"""The devices on which a command can run."""

import tilemul as tm


def usable_devices() -> dict[str, str]:
    """As tm.devices(), but it is an error if there is none. Only a setting can take away the CPU."""
    if devices := tm.devices():
        return devices
    raise ValueError(
        "the setting backends leaves out the CPU, and no other device can be used; unset TILEMUL_BACKENDS"
    )

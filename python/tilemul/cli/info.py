"""`tilemul info`."""

import tilemul as tm


def info() -> None:
    """Show the version, the devices that tilemul can use, and the settings."""
    print(f"tilemul {tm.__version__}")
    for device, model in tm.devices().items():
        print(f"{device}: {model}")
    print(tm.config)

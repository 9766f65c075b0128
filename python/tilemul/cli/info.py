"""`tilemul info`."""

import tilemul as tm
from tilemul.cli import family_trial


def info() -> None:
    """Show the version, the devices that tilemul can use, and the settings."""
    print(f"tilemul {tm.__version__}")
    for device, model in tm.devices().items():
        print(f"{device}: {model}")
        for family, status in family_trial.statuses(device).items():
            print(f"  {family} kernels: {status}")
    print(tm.config)

"""`tilemul info`."""

import tilemul as tm
from tilemul.cli import family_trial
from tilemul.cli.errors import reporting_errors


def print_device(device: str, statuses: dict[str, str]) -> None:
    print(f"{device}: {tm.devices()[device]}")
    for family, status in statuses.items():
        print(f"  {family} kernels: {status}")


@reporting_errors()
def info() -> None:
    """Show the version, the devices that tilemul can use, and the settings."""
    print(f"tilemul {tm.__version__}")
    for device in tm.devices():
        print_device(device, family_trial.statuses(device))
    print(tm.config)

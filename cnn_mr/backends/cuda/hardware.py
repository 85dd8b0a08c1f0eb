"""What a machine shows of a GPU without CuPy, which takes a second to import and may be what is broken."""

import ctypes
from contextlib import suppress
from pathlib import Path

PCI_DEVICES, DEVICE_FILES = Path("/sys/bus/pci/devices"), Path("/dev")
NVIDIA, DISPLAY_CONTROLLERS = "0x10de", "0x03"


def has_nvidia_device() -> bool:
    """The bus has it before there is a driver. A sandbox may hide the bus, and show only the driver's files."""
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(NVIDIA) and kind.startswith(DISPLAY_CONTROLLERS):
                return True
    return any(DEVICE_FILES.glob("nvidia[0-9]*"))


def has_driver() -> bool:
    """Under WSL and on Jetson boards, this is the only sign of a GPU."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True

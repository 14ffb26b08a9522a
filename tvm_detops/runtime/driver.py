"""What NVIDIA's driver says of this machine's GPUs."""

import ctypes
from functools import cache

from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Device

DRIVER = "libcuda.so.1"
_MAJOR, _MINOR = 75, 76  # the driver's numbers for the parts of a compute capability


@cache
def query_device(index: int = 0) -> Device:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DetopsError(f"NVIDIA's driver ({DRIVER}) is not installed") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            driver.cuGetErrorString(status, ctypes.byref(reason := ctypes.c_char_p(b"")))
            raise DetopsError(f"NVIDIA's driver cannot open GPU {index}: {(reason.value or b'').decode()} ({status})")

    handle, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(handle), index)
    call("cuDeviceGetName", name, len(name), handle)
    call("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, handle)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, handle)
    call("cuDriverGetVersion", ctypes.byref(version))
    return Device.from_numbers(name.value.decode(), major.value, minor.value, version.value)

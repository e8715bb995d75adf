"""Passes frames between two tap devices, each after a delay, where the kernel has no netem.

    python delay.py SECONDS TAP TAP

It ends when its stdin closes.
"""

import asyncio
import fcntl
import os
import struct
import sys
from contextlib import suppress

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def opened(name):
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return tap


def main():
    loop, seconds, taps = asyncio.new_event_loop(), float(sys.argv[1]), [*map(opened, sys.argv[2:])]

    def send(tap, frame):
        with suppress(OSError):  # The device is gone.
            os.write(tap, frame)

    def take(source, target):
        with suppress(OSError):
            while True:
                loop.call_later(seconds, send, target, os.read(source, 2**16))

    for source, target in (taps, reversed(taps)):
        loop.add_reader(source, take, source, target)
    loop.add_reader(sys.stdin, loop.stop)
    os.write(1, b"up\n")
    loop.run_forever()


main()

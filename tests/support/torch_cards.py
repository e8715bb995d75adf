"""A backend that shows a real torch's CPU as two cards, whose ranks then use gloo."""

from dataclasses import replace

from perfgate.node.backends.pytorch import Torch


class Cards(Torch):
    """Two cards, each of which computes on the CPU."""

    def __init__(self, options):
        super().__init__(options)
        self._places *= 2
        self._devices = [
            replace(self._devices[0], type="gpu", unified=False, pci=f"0000:f{n}:00.0")
            for n in range(2)
        ]

"""Times a square matrix product in bf16. It prints its rates only if the product is right."""

import argparse
import sys
import time

import torch

WARM_UP_SECONDS = 0.5
SAMPLES = 20
PRODUCTS = 10  # So many are queued for one sample.
CHECKED_ROWS = 64
TOLERANCE = 0.02  # bf16 keeps 8 bits, so rounding alone costs up to 0.4% of a value.


def seconds_per_product(a: torch.Tensor, b: torch.Tensor, product: torch.Tensor) -> float:
    """A launch returns at once, so the clock is read only when the device is idle."""
    wait = getattr(torch, product.device.type).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(PRODUCTS):
        torch.matmul(a, b, out=product)
    wait()
    return (time.perf_counter() - start) / PRODUCTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--device", default="cuda", choices=["cuda", "xpu", "cpu"])
    arguments = parser.parse_args()
    size = arguments.size

    torch.manual_seed(0)
    a, b = (torch.randn(size, size).to(arguments.device, torch.bfloat16) for _ in range(2))
    product = torch.zeros_like(a)
    seconds_per_product(a, b, product)  # The first call loads the libraries.
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        seconds_per_product(a, b, product)
    times = [seconds_per_product(a, b, product) for _ in range(SAMPLES)]

    # The CPU computes the reference, so that it shares no fault with the driver.
    rows = slice(None, None, max(size // CHECKED_ROWS, 1))
    expected = a[rows].cpu().float() @ b.cpu().float()
    error = float((product[rows].cpu().float() - expected).abs().max() / expected.abs().max())
    if not error < TOLERANCE:  # This is also true of NaN.
        sys.exit(f"the product is wrong, by {error:.1%} of its largest value")
    for seconds in times:
        print(f"bf16 {2 * size**3 / seconds / 1e12:.6f} TFLOP/s")


if __name__ == "__main__":
    main()

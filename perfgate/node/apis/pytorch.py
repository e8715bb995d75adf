"""Declares PyTorch, which runs over the driver of whichever GPU it was built for."""

from perfgate.node.apis.base import DriverApi


class Torch(DriverApi):
    """PyTorch, which brings the vendors' libraries and has no drivers of its own."""

    title = "PyTorch"
    over = ("cuda", "hip", "level_zero")
    framework = (
        "libtorch*", "libc10*", "libmkl*", "libopenblas*", "libdnnl*", "libarm_compute*",
        "libomp*", "libiomp*", "libgomp*",
        "libcublas*", "libcudnn*", "libcudart*", "libnccl*", "libnvrtc*", "libnvJitLink*",
        "libhipblas*", "librocblas*", "libMIOpen*", "libaotriton*", "librccl*",
        "libccl*", "libsycl*", "libur_*", "libumf*",
    )  # fmt: skip
    conda_needs = ("python>=3.11", "numpy")
    defaults = {
        # Idle threads spin for up to 200 ms, which would slow the other side's turn.
        "KMP_BLOCKTIME": "1",
        "GOMP_SPINCOUNT": "30000",
        "HIPBLASLT_ALLOW_TF32": "1",  # Without it, older builds for ROCm ignore a request for TF32.
    }

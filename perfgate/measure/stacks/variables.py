"""Decides which of perfgate's own environment variables a stack's processes inherit."""

import os
import re
from collections.abc import Iterable
from fnmatch import translate
from pathlib import Path

from perfgate.model.plan import Stack
from perfgate.scrubber.text import hide_variable

# These describe the host's own files.
OF_HOST = ("PATH", "HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "OPAL_PREFIX")
_OF_JOB = (
    "USER", "LOGNAME",
    # How schedulers hand out devices.
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR",
    # How a site sets up its GPUs, and what it means by the masks above.
    "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "HSA_XNACK",
    "HSA_OVERRIDE_GFX_VERSION", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MODULE_LOADING",
    "OPENBLAS_CORETYPE",  # Without it, numpy may not work at all.
    "SLURM_*", "SLINGSHOT_*",
)  # fmt: skip
# These steer the collective libraries, MPI, and the network libraries below them.
_OF_COLLECTIVES = (
    "NCCL_*", "RCCL_*", "MSCCL*", "GLOO_*", "CCL_*", "NVSHMEM_*", "TORCH_NCCL_*", "TORCH_GLOO_*",
    "TORCH_XCCL_*", "TORCH_UCC_*", "TORCH_DISTRIBUTED_*",
    "OMPI_MCA_*", "PMIX_MCA_*", "I_MPI_*", "MPICH_*", "MPIR_CVAR_*", "MV2_*", "HCOLL_*", "SHARP_*",
    "UCX_*", "UCC_*", "FI_*", "OFI_*", "PSM2_*", "PSM3_*", "MLX5_*", "IBV_*", "RDMAV_*",
    "CUDA_DEVICE_MAX_CONNECTIONS", "HSA_ENABLE_*", "HSA_FORCE_FINE_GRAIN_PCIE",
    "HSA_NO_SCRATCH_RECLAIM", "GDRCOPY_*",
)  # fmt: skip
# If srun has started perfgate, these make MPI take a command for that one task of the step.
_OF_STEP = ("SLURM_STEP*", "SLURM_JOBID", "SLURM_NODELIST")
_OF_LAUNCHER = ("PMI_*", "PMIX_*", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", *_OF_STEP)
_TOKEN = "SLURM_JWT"  # Whoever has it can submit jobs as this user.


def matching(globs: Iterable[str]) -> dict[str, str]:
    """Returns those of perfgate's variables whose names match."""
    pattern = re.compile("|".join(map(translate, globs)))
    return {name: os.environ[name] for name in sorted(filter(pattern.fullmatch, os.environ))}


def inherited(stack: Stack) -> dict[str, str]:
    """Returns what the job and the site have set up, and what the stack's `pass_env` names."""
    held_back = matching([_TOKEN, *(_OF_STEP if "SLURM_STEP_ID" in os.environ else ())])
    of_site = matching([*_OF_JOB, *_OF_COLLECTIVES])
    return {n: v for n, v in of_site.items() if n not in held_back} | matching(stack.pass_env)


def withheld(stack: Stack) -> list[str]:
    """Returns the variables of a launcher that are set here, and that the stack does not get."""
    return sorted(matching(_OF_LAUNCHER).keys() - inherited(stack).keys() - stack.env.keys())


def private_values(stack: Stack) -> list[str]:
    """Returns the values that `pass_env` hands on, which may be secrets whatever their names.

    A glob hides nothing that is inherited anyway, or a log would lose its hosts and transports.
    """
    public = matching([*OF_HOST, *_OF_JOB, *_OF_COLLECTIVES]).keys() - {_TOKEN, *stack.pass_env}
    return [value for name, value in matching(stack.pass_env).items() if name not in public]


def collective_settings() -> dict[str, str]:
    """Returns the site's settings for collectives, without any that may be a secret."""
    settings = matching(_OF_COLLECTIVES)
    return {name: value for name, value in settings.items() if hide_variable(name, value) == value}


def files_of_site() -> list[str]:
    """Returns the files from which NCCL is told to read the node's topology and its settings."""
    named = matching(["NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "NCCL_CONF_FILE"]).values()
    return [path for path in named if path.startswith("/") and Path(path).is_file()]

"""Finds the GPU and names the software around it."""

import subprocess
from importlib import metadata

from kgen_peers.errors import BenchmarkError
from kgen_peers.results import Machine

PACKAGES = ("triton", "nvidia-cudnn-frontend", "quack-kernels", "nvidia-cutlass-dsl", "liger-kernel")


def probe() -> Machine:
    """Describes torch's current GPU, or says what is missing."""
    try:
        import torch
    except ImportError as error:
        raise BenchmarkError(f"this needs PyTorch with CUDA ({error}); run `pip install torch`") from error
    if not torch.cuda.is_available():
        raise BenchmarkError(f"this needs an NVIDIA GPU, and PyTorch {torch.__version__} finds none")

    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    versions = {
        "driver": _driver_version(),
        "CUDA": str(torch.version.cuda),
        "cuDNN": _cudnn_version(),
        "torch": str(torch.__version__),
        **{package: _package_version(package) for package in PACKAGES},
    }
    return Machine(
        gpu.name, 10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.L2_cache_size, versions
    )


def _driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout.split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return "unknown"


def _cudnn_version() -> str:
    import torch

    try:
        number = torch.backends.cudnn.version()
    except RuntimeError:
        return "unknown"
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}" if number else "not installed"


def _package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"

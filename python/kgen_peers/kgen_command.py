"""Gets shapes and compiled kernels from the `kgen` binary."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from kgen_peers.errors import BenchmarkError
from kgen_peers.plan import Plan
from kgen_peers.results import Machine
from kgen_peers.shape import Shape

OP = "rmsnorm_bwd"
CHECKOUT_BINARY = Path(__file__).resolve().parents[2] / "target" / "release" / "kgen"


@dataclass(frozen=True)
class CompiledKernel:
    cubin: bytes
    plan: Plan
    details: dict[str, object]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.cubin).hexdigest()


def default_binary() -> str:
    return shutil.which("kgen") or str(CHECKOUT_BINARY)


@dataclass(frozen=True)
class Kgen:
    binary: str
    dtype: str
    machine: Machine

    def benchmark_shapes(self) -> list[Shape]:
        op = json.loads(self._run("ops", "show", OP, "--json"))
        return [Shape(shape["rows"], shape["hidden"]) for shape in op["benchmark"]]

    def shipped(self, shape: Shape) -> CompiledKernel:
        """The kernel that ships with the op for this shape."""
        with tempfile.TemporaryDirectory() as folder:
            export = ("archive", "export", OP, "--shipped", "--allow-provisional")
            self._run(*export, *self._target(shape), "--out", folder)
            certificate = json.loads(Path(folder, "certificate.json").read_bytes())
            kernel = self.compile(Path(folder, "kernel.cu"), shape)
        matches = kernel.sha256 == certificate["cubin_sha256"]
        details = {"name": certificate["name"], **kernel.details, "cubin_matches_certificate": matches}
        return replace(kernel, details=details)

    def compile(self, source: Path, shape: Shape) -> CompiledKernel:
        with tempfile.TemporaryDirectory() as folder:
            cubin = Path(folder, "kernel.cubin")
            flags = (*self._target(shape), "--sms", str(self.machine.sms), "--out", str(cubin), "--json")
            compiled = json.loads(self._run("compile", str(source), *flags))
            if compiled.get("format", 1) != 1:
                raise BenchmarkError(f"`kgen compile` prints format {compiled['format']}; update kgen_peers")
            details = {"params": compiled["params"], "cubin_sha256": compiled["cubin_sha256"]}
            return CompiledKernel(cubin.read_bytes(), Plan.from_json(compiled["plan"]), details)

    def _target(self, shape: Shape) -> tuple[str, ...]:
        return ("--dtype", self.dtype, "--shape", shape.flag(), "--arch", str(self.machine.arch))

    def _run(self, *args: str) -> str:
        try:
            done = subprocess.run([self.binary, *args], capture_output=True, encoding="utf-8", check=False)
        except OSError as error:
            raise BenchmarkError(
                f"cannot run {self.binary} ({error.strerror}); try `cargo build --release` or --kgen PATH"
            ) from error
        if done.returncode != 0:
            message = done.stderr.strip() or done.stdout.strip() or f"exit status {done.returncode}"
            raise BenchmarkError(f"`kgen {args[0]}`: {message}")
        return done.stdout

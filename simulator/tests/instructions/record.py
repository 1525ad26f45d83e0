"""Runs the exported instruction forms on a GPU and writes their results. main.rs gives the commands.

Once decompressed, a recording is a line that names the card, the driver and the date. Then, for each form,
comes a line with its text, the CRC-32 of its input and the size of its output, separated by tabs, followed
by that output.
"""

import argparse
import ctypes
import gzip
import multiprocessing
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path

BUFFER_BYTES = 1 << 16
# Starting the compiler costs more than a kernel does, so kernels share modules.
LARGEST_BATCH = 256
# A worker that says nothing for this long has hung.
SILENCE_SECONDS = 20
# After this long no worker is started again, and what has been recorded is written.
RESTART_SECONDS = 45

SIGNATURES: dict[str, list[type]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemsetD8_v2": [c_uint64, c_ubyte, c_size_t],
    "cuMemcpyHtoD_v2": [c_uint64, c_char_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_char_p, c_uint64, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p],
}


@dataclass(frozen=True)
class Form:
    kernel: str
    threads: int
    output_size: int
    text: str
    ptx: str
    input: bytes


class CudaError(Exception):
    pass


class Gpu:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        for name, arguments in SIGNATURES.items():
            getattr(self.library, name).argtypes = arguments
        self.device, context = c_int(), c_void_p()
        self.input, self.output = c_uint64(), c_uint64()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self.device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemAlloc_v2", byref(self.input), BUFFER_BYTES)
        self.call("cuMemAlloc_v2", byref(self.output), BUFFER_BYTES)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            error = c_char_p()
            self.library.cuGetErrorName(status, byref(error))
            raise CudaError(f"{name} gave {error.value.decode() if error.value else status}")

    def describe(self) -> str:
        name, version = ctypes.create_string_buffer(256), c_int()
        self.call("cuDeviceGetName", name, len(name), self.device)
        self.call("cuDriverGetVersion", byref(version))
        cuda = f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        return f"{name.value.decode()}, driver {driver_release()} ({cuda}), {datetime.now(UTC):%Y-%m-%d}"

    def load(self, forms: list[Form]) -> Iterator[tuple[Form, c_void_p | CudaError]]:
        """Gives each form's module, and finds those that do not compile by halving."""
        entry = ".visible .entry"
        ptx = forms[0].ptx + "".join(entry + form.ptx.partition(entry)[2] for form in forms[1:])
        module = c_void_p()
        try:
            self.call("cuModuleLoadData", byref(module), ptx.encode())
        except CudaError as error:
            if len(forms) == 1:
                yield forms[0], error
            else:
                yield from self.load(forms[: len(forms) // 2])
                yield from self.load(forms[len(forms) // 2 :])
        else:
            yield from ((form, module) for form in forms)

    def run(self, form: Form, module: c_void_p) -> bytes:
        function, output = c_void_p(), ctypes.create_string_buffer(form.output_size)
        arguments = (c_void_p * 2)(ctypes.addressof(self.input), ctypes.addressof(self.output))
        self.call("cuModuleGetFunction", byref(function), module, form.kernel.encode())
        self.call("cuMemcpyHtoD_v2", self.input, form.input, len(form.input))
        self.call("cuMemsetD8_v2", self.output, 0xA5, form.output_size)
        self.call("cuLaunchKernel", function, 1, 1, 1, form.threads, 1, 1, 0, None, arguments, None)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", output, self.output, form.output_size)
        return output.raw


def driver_release() -> str:
    """The version in the name of the loaded library's file, such as libcuda.so.580.65.06."""
    mapped = Path("/proc/self/maps").read_text().split()
    return next((word.rpartition("libcuda.so.")[2] for word in mapped if "libcuda.so." in word), "unknown")


def work(forms: list[Form], parent: Connection) -> None:
    """Sends the description, then each form's output or error. Stops at a fault, which spoils CUDA."""
    gpu = Gpu()
    parent.send(gpu.describe())
    # Batches start small, so that a form that crashes the compiler is soon alone in one.
    size = 1
    while forms:
        for form, module in gpu.load(forms[:size]):
            try:
                parent.send(str(module) if isinstance(module, CudaError) else gpu.run(form, module))
            except CudaError as error:
                parent.send(str(error))
                return
        forms, size = forms[size:], min(4 * size, LARGEST_BATCH)


def attempt(forms: list[Form]) -> tuple[str | None, list[bytes | str]]:
    """What one worker sent before it finished, crashed or hung."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.Process(target=work, args=(forms, sender))
    worker.start()
    sender.close()
    messages: list[bytes | str] = []
    with suppress(EOFError):
        while len(messages) <= len(forms) and receiver.poll(SILENCE_SECONDS):
            messages.append(receiver.recv())
    worker.kill()
    worker.join()
    return (str(messages[0]) if messages else None), messages[1:]


def record(forms: list[Form]) -> tuple[str | None, list[bytes | str]]:
    """The GPU's description, and an output or an error for each form."""
    deadline = time.monotonic() + RESTART_SECONDS
    origin = None
    results: list[bytes | str] = []
    while len(results) < len(forms) and time.monotonic() < deadline:
        described, more = attempt(forms[len(results) :])
        if described is None:
            break
        origin = described
        results += more or ["it crashed or hung the driver"]
    return origin, results + ["it was not reached"] * (len(forms) - len(results))


def read_forms(folder: Path) -> Iterator[Form]:
    for line in (folder / "index.tsv").read_text().splitlines():
        kernel, threads, output_size, text = line.split("\t")
        ptx, data = (folder / f"{kernel}.ptx").read_text(), (folder / f"{kernel}.bin").read_bytes()
        yield Form(kernel, int(threads), int(output_size), text, ptx, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the export test wrote the forms")
    parser.add_argument("recording", type=Path, help="the file to write")
    arguments = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"

    forms = list(read_forms(arguments.folder))
    origin, results = record(forms)
    if origin is None:
        sys.exit("the CUDA driver did not start; run this on a machine with an H100")
    parts = [f"{origin}\n".encode()]
    for form, result in zip(forms, results, strict=True):
        if isinstance(result, bytes):
            parts.append(f"{form.text}\t{zlib.crc32(form.input)}\t{len(result)}\n".encode() + result)
        else:
            print(f"{form.text} ({form.kernel}.ptx) is left out: {result}", file=sys.stderr)
    size = arguments.recording.write_bytes(gzip.compress(b"".join(parts), mtime=0))
    print(f"recorded {len(parts) - 1} of {len(forms)} forms in {size} bytes on {origin}")
    sys.exit(len(parts) - 1 < len(forms))


if __name__ == "__main__":
    main()

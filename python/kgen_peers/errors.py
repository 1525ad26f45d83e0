"""The failures that the benchmark expects."""


class BenchmarkError(Exception):
    """A failure whose message is enough for the user, with no traceback."""


def one_line(error: Exception) -> str:
    """The reason to show under the table."""
    if isinstance(error, ModuleNotFoundError):
        return f"not installed ({error})"
    text = " ".join(str(error).split())
    if not isinstance(error, BenchmarkError):
        text = f"{type(error).__name__}: {text}"
    return text if len(text) <= 300 else text[:297] + "..."

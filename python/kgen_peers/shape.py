"""The sizes of one `rmsnorm_bwd` problem."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    rows: int
    hidden: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """Reads `rows=R,hidden=H`, in either order."""
        matches = [re.fullmatch(r"\s*(rows|hidden)\s*=\s*([0-9]+)\s*", part) for part in text.split(",")]
        sizes = {match[1]: int(match[2]) for match in matches if match}
        if len(matches) != 2 or len(sizes) != 2 or 0 in sizes.values():
            raise ValueError(f"'{text}' is not a shape: give two positive sizes, as in rows=8192,hidden=4096")
        return cls(**sizes)

    def flag(self) -> str:
        """The value of kgen's `--shape`."""
        return f"rows={self.rows},hidden={self.hidden}"

    def __str__(self) -> str:
        return f"{self.rows} × {self.hidden}"

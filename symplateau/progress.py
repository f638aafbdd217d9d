"""The progress bar of long runs."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, description: str, show: bool = True, delay: float = 2.0) -> Any:
    """A tqdm bar that appears after `delay` seconds and clears itself, if standard error is a terminal."""
    # With disable=None, tqdm itself stays silent on a stream that is no terminal.
    disable = None if show and sys.stderr is not None else True
    return tqdm(total=total, desc=description, disable=disable, delay=delay, leave=False)

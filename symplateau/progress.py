"""The progress bar of long runs."""

from typing import Any

from tqdm import tqdm


def progress_bar(total: int, description: str, show: bool = True, delay: float = 2.0) -> Any:
    """A tqdm bar on standard error that appears after `delay` seconds and clears itself."""
    return tqdm(total=total, desc=description, disable=not show, delay=delay, leave=False)

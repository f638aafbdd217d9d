from typing import Any


def find_layers(trace: Any, layout: Any) -> Any:
    return [], ()


def unit_layers(objective: Any) -> Any:
    return ()

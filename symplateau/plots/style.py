"""The colours and the axes that all plots share."""

from typing import Any

from symplateau.errors import InputError, require

# From Okabe and Ito's palette, which survives colour blindness.
BLUE, ORANGE = "#0072B2", "#D55E00"
GREY, FAINT = "0.45", "0.8"
VERDICTS = {
    "minimum": (BLUE, "attracting"),
    "saddle": (ORANGE, "repelling"),
    "undetermined": (GREY, "undetermined"),
}


def axes(ax: Any, projection: str | None = None) -> Any:
    """The given axes, or those of a new figure."""
    if ax is None:
        return (
            require("matplotlib.pyplot", "plot")
            .figure(layout="constrained")
            .add_subplot(projection=projection)
        )
    if not hasattr(ax, "plot") or (ax.name == "3d") != (projection == "3d"):
        raise InputError(
            f"`ax` must be Matplotlib axes{' with projection=3d' if projection else ' in a plane'}."
        )
    return ax


def legend(owner: Any, **options: Any) -> None:
    """The legend of axes or of a figure: each label once, and lines thick enough to show their colour."""
    unique: dict[str, Any] = {}
    for ax in owner.axes if isinstance(owner.axes, list) else [owner]:
        handles, labels = ax.get_legend_handles_labels()
        unique |= dict(zip(labels, handles, strict=True))
    box = owner.legend(unique.values(), unique, fontsize="small", framealpha=0.9, edgecolor="none", **options)
    for line in box.get_lines():
        line.set(alpha=1, linewidth=max(line.get_linewidth(), 1.2))


def legend_above(ax: Any) -> None:
    """In one row over the axes, where it hides no curve."""
    spacing = {"borderaxespad": 0, "columnspacing": 1.0, "handlelength": 1.2, "handletextpad": 0.5}
    legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, **spacing)

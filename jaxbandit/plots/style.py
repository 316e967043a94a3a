"""What all figures share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colour-blind safe palette, without its faint yellow.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#000000", "#CC79A7", "#56B4E9"]


def tidy(axes: "Axes") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)


def legend(figure: "Figure", marks: Any, labels: Sequence[str], title: str | None = None) -> None:
    """A legend beside the axes, in which a user's dollar signs are not read as mathematics."""
    box = figure.legend(marks, labels, loc="outside right center", title=title, frameon=False)
    for text in box.get_texts():
        text.set_parse_math(False)

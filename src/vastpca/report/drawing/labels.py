"""Point labels that overlap neither each other nor the edge of the axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform

from vastpca.errors import OptionError
from vastpca.report.drawing.canvas import INK
from vastpca.report.wording import escaped

MAX_LABELS = 100

# The offsets tried, nearest first: 16 directions at each of these distances, in points.
_DISTANCES = np.repeat([4.5, 9, 15, 23, 33, 45, 60, 80], 16)
_ANGLES = np.tile(np.arange(16) * np.pi / 8, 8)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_OVERLAP_COST = 25  # Covering a point or crossing a label costs as much as this distance.
_MAX_OBSTACLES = 2000


def label_points(
    ax: Axes,
    points: np.ndarray,
    names: Iterable[object],
    obstacles: np.ndarray,
    color: str = INK,
) -> None:
    """Label points, keeping off the obstacles where possible. Earlier labels choose first."""
    if len(points) > MAX_LABELS:
        raise OptionError(f"{len(points):,} labels cannot be read. Name at most {MAX_LABELS}.")
    layout = next((artist for artist in ax.artists if isinstance(artist, _LabelLayout)), None)
    if layout is None:
        layout = _LabelLayout(ax)
    some = obstacles[:: 1 + len(obstacles) // _MAX_OBSTACLES]
    layout.obstacles = np.vstack([layout.obstacles, some])
    style: Any = {"fontsize": 8, "color": color, "ha": "center", "va": "center", "zorder": 6}
    for point, name in zip(points, names, strict=True):
        label = ax.annotate(
            escaped(name, 24), tuple(point), (0, 0), textcoords="offset points", **style
        )
        label.set_bbox({"facecolor": "white", "alpha": 0.5, "linewidth": 0, "pad": 0.5})
        label.set_in_layout(False)
        layout.labels.append(label)


class _LabelLayout(Artist):
    """Moves the labels just before they are drawn: only then is the size of the axes settled."""

    zorder = 5

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax = ax
        self.labels: list[Annotation] = []
        self.obstacles = np.empty((0, 2))
        self.omitted = ax.text(1, 0, "", transform=ax.transAxes, ha="right", va="bottom")
        self.omitted.set(fontsize=7, color=INK, zorder=6, in_layout=False)
        self.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: Any) -> None:
        point = renderer.points_to_pixels(1)
        frame = self.ax.bbox.get_points() + np.array([[2, 9], [0, 0]]) * point
        obstacles = self.ax.transData.transform(self.obstacles)
        taken, leaders = np.empty((0, 2, 2)), []
        for label in self.labels:
            label.set_visible(True)
            anchor = self.ax.transData.transform(label.xy)
            half = np.divide(label.get_window_extent(renderer).size, 2) + 0.8 * point
            tips = anchor + _DIRECTIONS * _DISTANCES[:, None] * point
            centres = tips + half * np.clip(2 * _DIRECTIONS, -1, 1)
            boxes = np.stack([centres - half, centres + half], axis=1)

            inside = ((boxes[:, 0] >= frame[0]) & (boxes[:, 1] <= frame[1])).all(axis=1)
            free = inside & ~_overlap(boxes, taken[:, 0], taken[:, 1]).any(axis=1)
            if not (free.any() and self.ax.bbox.contains(*anchor)):
                label.set_visible(False)
                continue
            covered = _overlap(boxes, obstacles - 3 * point, obstacles + 3 * point).sum(axis=1)
            paths = np.linspace(anchor, tips, 8).reshape(-1, 1, 2).repeat(2, axis=1)
            crossed = (
                _overlap(paths, taken[:, 0], taken[:, 1]).reshape(8, len(tips), -1).any(axis=0)
            )
            cost = _DISTANCES + _OVERLAP_COST * np.sqrt(covered + crossed.sum(axis=1))
            best = np.argmin(np.where(free, cost, np.inf))
            label.xyann = tuple((centres[best] - anchor) / point)
            taken = np.concatenate([taken, boxes[best][None]])
            if _DISTANCES[best] > _DISTANCES[0]:
                leaders.append([anchor + 3 * point * _DIRECTIONS[best], tips[best]])
                obstacles = np.vstack([obstacles, (anchor + tips[best]) / 2])

        left_out = len(self.labels) - len(taken)
        self.omitted.set_text(f"no room for {left_out} of the labels" if left_out else "")
        lines = LineCollection(leaders, colors="#666666", linewidths=0.45)
        lines.set(figure=self.ax.figure, transform=IdentityTransform())
        lines.draw(renderer)


def _overlap(boxes: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Whether each of `boxes` overlaps each of the boxes with these corners."""
    return ((boxes[:, None, 0] < highs) & (boxes[:, None, 1] > lows)).all(axis=2)

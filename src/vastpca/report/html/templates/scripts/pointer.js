// What the mouse or a finger does on the plot: hover, click, lasso, zoom and move.

const COLUMNS_ON_HOVER = 8;

function nearestRow({ x, y, visible }, point, reach) {
  let [nearest, least] = [null, reach ** 2];
  for (const row of visible) {
    const distance = (x[row] - point.x) ** 2 + (y[row] - point.y) ** 2;
    if (distance <= least) [nearest, least] = [row, distance];
  }
  return nearest;
}

/** The visible rows in a polygon, by counting the edges that a ray to the right crosses. */
function rowsInside({ x, y, visible }, corners) {
  const [top, bottom] = rangeOf(corners.map((corner) => corner.y));
  const isInside = (row) => {
    if (y[row] < top || y[row] > bottom) return false;
    let [inside, from] = [false, corners.at(-1)];
    for (const to of corners) {
      const along = (y[row] - from.y) / (to.y - from.y);
      if (from.y > y[row] !== to.y > y[row] && x[row] < from.x + along * (to.x - from.x)) inside = !inside;
      from = to;
    }
    return inside;
  };
  return [...visible.filter(isInside).sort()];
}

function showTooltip(data, { plot, coloring }, row) {
  const tooltip = byId("tooltip");
  tooltip.hidden = row === null;
  if (row === null) return;
  const columns = [...new Set([coloring.column, ...data.columns])].filter(Boolean);
  const line = (name, value) => value && html("div", {}, `${short(name)}: ${short(value, 60)}`);
  show(tooltip,
    html("strong", {}, short(data.names[row], 60)),
    coloring.values && line(coloring.title, rounded(coloring.values[row])),
    columns.slice(0, COLUMNS_ON_HOVER).map((column) => line(column.name, cellOf(column, row, 6))));
  // Above or below the point, wherever there is more room, and never past the sides.
  const { width, height } = plot.frame;
  const left = Math.min(plot.x[row] + 12, width - tooltip.offsetWidth);
  const top = plot.y[row] < height / 2 ? plot.y[row] + 14 : plot.y[row] - 14 - tooltip.offsetHeight;
  tooltip.style.translate = `${Math.max(left, 0)}px ${top}px`;
}

/** The limits that show the rectangle between two pixels. */
function limitsBetween(frame, from, to) {
  const limits = (axis) => rangeOf([from[axis], to[axis]].map(frame[axis].toValue));
  return { x: limits("x"), y: limits("y") };
}

/** `explorer` has the current `plot`, `coloring` and `state`, and `select` and `update` to change them. */
function followPointer(data, explorer) {
  const area = byId("plot");
  const tool = () => document.querySelector("[name=tool]:checked").value;
  let drag = null;

  const pointOf = (event) => {
    const { left, top } = area.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const outline = (corners) =>
    byId("outline").setAttribute("points", corners.map(({ x, y }) => `${x},${y}`).join(" "));
  const stop = () => {
    drag = null;
    outline([]);
  };

  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    drag = { path: [pointOf(event)], frame: explorer.plot.frame, moved: false };
    area.setPointerCapture(event.pointerId);
  });

  area.addEventListener("pointermove", (event) => {
    const to = pointOf(event);
    showTooltip(data, explorer, drag ? null : nearestRow(explorer.plot, to, 12));
    const last = drag?.path.at(-1);
    if (!drag || Math.hypot(to.x - last.x, to.y - last.y) < 5) return;
    drag.path.push(to);
    drag.moved = true;
    const { path, frame } = drag;
    const [from] = path;
    if (tool() === "select") outline(path);
    if (tool() === "zoom") outline([from, { x: to.x, y: from.y }, to, { x: from.x, y: to.y }]);
    if (tool() === "move") {
      const corner = (end) => ({ x: frame.x[end] + from.x - to.x, y: frame.y[end] + from.y - to.y });
      explorer.update({ zoom: limitsBetween(frame, corner("start"), corner("end")) });
    }
  });

  area.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const { path, frame, moved } = drag;
    const [from, to] = [path[0], pointOf(event)];
    stop();
    const kept = event.shiftKey ? explorer.state.selection : [];
    const select = (rows) => explorer.select([...new Set([...kept, ...rows])].sort((a, b) => a - b));
    if (!moved) {
      const row = nearestRow(explorer.plot, to, event.pointerType === "touch" ? 24 : 12);
      select(row === null ? [] : [row]);
      showTooltip(data, explorer, row);
    } else if (tool() === "select") {
      select(rowsInside(explorer.plot, path));
    } else if (tool() === "zoom" && Math.min(Math.abs(to.x - from.x), Math.abs(to.y - from.y)) >= 5) {
      explorer.update({ zoom: limitsBetween(frame, from, to) });
    }
  });

  area.addEventListener("pointercancel", stop);
  area.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "touch") showTooltip(data, explorer, null);
  });
}

// Draws the score plot, for the page and for a saved file alike.

const MAX_VECTOR_POINTS = 3000; // More are painted as an image.
const MAX_RINGS = 50;
const MAX_LABELS = 12;
const FONT = "system-ui, Helvetica, Arial, sans-serif";

/** The two axes that the state names. Without a second component, y is the order in the input. */
function axesOf(data, state) {
  const inOrder = () => ({ title: "Order in the input", scores: Float32Array.from(data.names.keys()) });
  return [data.axes[state.x], data.axes[state.y] ?? inOrder()];
}

/** The picture, the canvas that goes below it if any, and where each visible sample lies. */
function drawPlot(data, state, coloring, { width, height, ratio }) {
  const [across, up] = axesOf(data, state);
  const rest = across.rest && up.rest && { x: across.rest, y: up.rest };
  const whole = (axis) => padded(rangeOf(axis.scores, rest ? axis.rest : []));
  const frame = frameOf(state.zoom ?? { x: whole(across), y: whole(up) }, width, height);
  const [x, y] = [across.scores.map(frame.x.toPixel), up.scores.map(frame.y.toPixel)];
  const visible = coloring.order.filter((row) => frame.contains(x[row], y[row]));
  const plot = { frame, x, y, visible };

  // A few selected samples are ringed. Many stand out because the others fade.
  const few = state.selection.length <= MAX_LABELS;
  const selected = maskOf(data, state.selection);
  const isFaded = (row) => !few && !selected[row];
  const styleOf = (row) => coloring.styles[coloring.styleOf[row]];
  const fitted = visible.filter((row) => row < data.fitted);
  const painted = fitted.length > MAX_VECTOR_POINTS || Boolean(rest);
  const radius = Math.max(1.1, Math.min(4.8, width / 110, 4.8 * (150 / fitted.length) ** 0.22));

  const mark = (row) => {
    const opacity = isFaded(row) ? 0.15 : 0.9;
    if (row < data.fitted) return marker(styleOf(row), x[row], y[row], radius, { opacity });
    const diamond = { ...styleOf(row), marker: "diamond" };
    return marker(diamond, x[row], y[row], Math.max(radius, 3.5), { opacity, ...OUTLINED });
  };
  const projected = visible.filter((row) => row >= data.fitted);
  const rings = (rows, stroke, size) =>
    rows.map((row) => ({ x: x[row], y: y[row] })).filter((at) => frame.contains(at.x, at.y))
      .map((at) => svg("circle", { cx: at.x, cy: at.y, r: size, stroke, fill: "none" }));

  plot.picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, "font-family": FONT },
    drawAxes(frame, across.title, up.title),
    svg("g", { class: "points" }, [...(painted ? [] : fitted), ...projected].map(mark)),
    rings([...data.outliers.slice(0, MAX_RINGS)], "#d55e00", radius + 3),
    drawLabels(frame, radius + 5, [
      ...(few ? state.selection : []).map((row) => ({ name: data.names[row], x: x[row], y: y[row] })),
      ...(rest ? state.foundInRest : []).map((row) => ({
        name: data.restNames[row], x: frame.x.toPixel(rest.x[row]), y: frame.y.toPixel(rest.y[row]),
      })),
    ]));

  if (painted) {
    const pixels = new Pixels(width, height, ratio);
    if (rest) pixels.density(rest, frame);
    const colors = coloring.styles.map((style) => rgbOf(style.color));
    const faded = colors.map((rgb) => rgb.map((level) => 215 + level * 0.15));
    pixels.useDot(radius, fitted.length > 30_000 ? 0.45 : 0.8);
    for (const row of fitted) if (isFaded(row)) pixels.dot(x[row], y[row], faded[coloring.styleOf[row]]);
    for (const row of fitted) if (!isFaded(row)) pixels.dot(x[row], y[row], colors[coloring.styleOf[row]]);
    plot.canvas = pixels.toCanvas();
  }
  return plot;
}

function maskOf(data, rows) {
  const mask = new Uint8Array(data.count);
  for (const row of rows) mask[row] = 1;
  return mask;
}

/** Ring each point, and name it on the first side where no earlier name lies. */
function drawLabels(frame, radius, points) {
  const taken = [];
  const overlap = (a, b) => Math.abs(a.y - b.y) < 15 && a.x < b.x + b.width && b.x < a.x + a.width;
  const isFree = (box) =>
    frame.contains(box.x, box.y - 10) && frame.contains(box.x + box.width, box.y) &&
    !taken.some((other) => overlap(box, other));
  const inside = points.slice(0, MAX_LABELS).filter(({ x, y }) => frame.contains(x, y));
  return svg("g", { class: "marked", "font-size": 12 }, inside.map(({ name, x, y }) => {
    const [label, gap] = [short(name), radius + 3];
    const width = textWidth(label);
    const sides = [4, -gap, gap + 8].flatMap((down) =>
      [x + gap, x - gap - width].map((left) => ({ x: left, y: y + down, width })));
    const box = sides.find(isFree);
    if (box) taken.push(box);
    const halo = { stroke: "white", "stroke-width": 3, "paint-order": "stroke" };
    return [
      svg("circle", { cx: x, cy: y, r: radius, stroke: "black", "stroke-width": 2, fill: "none" }),
      box && svg("text", { x: box.x, y: box.y, ...halo }, label),
    ];
  }));
}

const measuring = document.createElement("canvas").getContext("2d");

function textWidth(text, font = `12px ${FONT}`) {
  measuring.font = font;
  return measuring.measureText(text).width;
}

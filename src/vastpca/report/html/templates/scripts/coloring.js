// How each sample looks, and the legend that explains it.
//
// A colouring has `styles`, the position of each sample's style in `styleOf`, and the `order` in
// which to draw the samples. Styles with a name are entries of the legend; numbers have a `range`.

const MARKERS = {
  circle: "M1 0A1 1 0 0 1 -1 0A1 1 0 0 1 1 0",
  triangle: "M0 -1.25L1.15 .8H-1.15Z",
  square: "M-.9 -.9H.9V.9H-.9Z",
  diamond: "M0 -1.4L1.2 0L0 1.4L-1.2 0Z",
};

/** `choice` is a value of the colour menu: "", "column:3" or "feature:120". */
function coloringOf(data, choice) {
  const [kind, at] = choice.split(":");
  const column = kind === "column" ? data.columns[at] : null;
  let coloring = { styles: [{ color: data.colors.plain }], styleOf: new Uint8Array(data.count) };
  if (kind === "feature") coloring = byFeature(data, Number(at));
  else if (column?.numbers) coloring = byNumber(data, column.name, column.numbers);
  else if (column) coloring = byGroup(data, column);
  return { flag: column?.name, ...coloring, column, order: drawingOrder(coloring) };
}

function byGroup(data, { name, groups, named, codes }) {
  // Past the first colours, which are the easiest to tell apart, the marker changes too.
  const perMarker = data.fitted > MAX_VECTOR_POINTS ? Infinity : data.colors.perMarker;
  const markerOf = (code) => Object.keys(MARKERS)[Math.floor(code / perMarker)];
  const styles = groups.map((group, code) =>
    code < named ? { ...group, marker: markerOf(code) } : { ...group, behind: true },
  );
  const styleOf = codes.map((code) => (code < 0 ? groups.length - 1 : Math.min(code, named)));
  return { title: name, styles, styleOf };
}

function byNumber(data, title, numbers) {
  const [low, high] = rangeOf(numbers);
  const steps = data.colors.scale.length;
  const styles = data.colors.scale.map((color) => ({ color }));
  if (numbers.some(Number.isNaN)) {
    styles.push({ name: "unknown", color: data.colors.unknown, behind: true });
  }
  const stepOf = (value) => Math.min(((value - low) / (high - low || 1)) * steps, steps - 1);
  const styleOf = new Uint8Array(numbers.map((x) => (Number.isNaN(x) ? steps : stepOf(x))));
  return { title, styles, styleOf, range: [low, high] };
}

/** A feature's values as the components rebuild them: the page holds no data. */
function byFeature(data, at) {
  const { names, ids, scale, offset, variance, sampleOffset } = data.features;
  const values = new Float64Array(data.count).map((_, row) => offset[at] + (sampleOffset?.[row] ?? 0));
  let explained = 0;
  for (const { scores, loadings, eigenvalue } of data.axes) {
    const weight = loadings[at] * scale[at];
    for (let row = 0; row < data.count; row++) values[row] += weight * scores[row];
    explained += loadings[at] ** 2 * eigenvalue;
  }
  const share = variance[at] > 0 ? Math.min(explained / variance[at], 1) : 1;
  const note =
    `These are not measured values: ${short(names[at])} is reconstructed from ` +
    `${counted(data.axes.length, "component")}, with ${percent(share)} of its variance.`;
  const coloring = byNumber(data, `${names[at]}, reconstructed`, values);
  return { ...coloring, values, note, flag: ids[at] };
}

/** Shuffled, so that the last group in the file does not bury the others. Grey goes behind. */
function drawingOrder({ styles, styleOf }) {
  const random = seededRandom(1);
  const order = new Uint32Array(styleOf.length);
  for (let row = 0; row < order.length; row++) {
    const other = Math.floor(random() * (row + 1));
    order[row] = order[other];
    order[other] = row;
  }
  const behind = order.filter((row) => styles[styleOf[row]].behind);
  order.set(order.filter((row) => !styles[styleOf[row]].behind), behind.length);
  order.set(behind);
  return order;
}

function marker({ color, marker: shape = "circle" }, x, y, radius, more = {}) {
  const transform = `translate(${x.toFixed(2)} ${y.toFixed(2)}) scale(${radius})`;
  return svg("path", { d: MARKERS[shape], fill: color, transform, ...more });
}

/** The legend's entries, as positions in `styles`. */
const legendOf = ({ styles }) => rowsWhere(styles.length, (code) => "name" in styles[code]);

/** A horizontal colour scale, with both ends labelled. */
function colorBar(data, [low, high], x, y, width) {
  const step = width / data.colors.scale.length;
  const cells = data.colors.scale.map((fill, at) =>
    svg("rect", { x: x + at * step, y, width: step + 0.5, height: 10, fill }),
  );
  return svg("g", { "font-size": 12 }, cells,
    svg("text", { x, y: y + 24 }, rounded(low)),
    svg("text", { x: x + width, y: y + 24, "text-anchor": "end" }, rounded(high)));
}

const PROJECTED = { name: "projected", color: "white", marker: "diamond" };
const OUTLINED = { stroke: "black", "stroke-width": 0.25 };

function showLegend(data, coloring, select) {
  const swatch = (style, more) => svg("svg", { viewBox: "-7 -7 14 14" }, marker(style, 0, 0, 4.8, more));
  const entry = (style, test, more) =>
    button([swatch(style, more), style.name], () => select(rowsWhere(data.count, test)));
  show(byId("legend"),
    coloring.title && html("strong", {}, short(coloring.title, 60)),
    coloring.range && svg("svg", { width: 200, height: 28 }, colorBar(data, coloring.range, 0, 2, 200)),
    legendOf(coloring).map((code) => entry(coloring.styles[code], (row) => coloring.styleOf[row] === code)),
    data.fitted < data.count && entry(PROJECTED, (row) => row >= data.fitted, OUTLINED),
    coloring.note && caption(coloring.note));
}

// Files and text that leave the page: the plot as SVG, and tables for spreadsheets.

const LEGEND_ROWS = 24;

/** The plot at a fixed size, widened until the whole legend fits beside it. */
function plotFile(data, state, coloring) {
  const [width, height] = [640, 500];
  const { picture, canvas } = drawPlot(data, state, coloring, { width, height, ratio: 3 });
  if (canvas) picture.prepend(svg("image", { href: canvas.toDataURL(), width, height }));

  const title = short(coloring.title ?? "", 80);
  const entries = legendOf(coloring).map((code) => coloring.styles[code]);
  if (data.fitted < data.count) entries.push(PROJECTED);
  const top = coloring.range ? 80 : 42;
  picture.append(svg("text", { x: width, y: 22, "font-size": 13, "font-weight": "bold" }, title));
  if (coloring.range) picture.append(colorBar(data, coloring.range, width, 34, 140));
  // The widths have a fifth to spare, since the viewer's font may be wider than this browser's.
  let right = width;
  for (let first = 0; first < entries.length; first += LEGEND_ROWS) {
    const column = entries.slice(first, first + LEGEND_ROWS);
    picture.append(svg("g", { class: "legend", "font-size": 12 }, column.map((style, at) => [
      marker(style, right + 6, top + 18 * at, 4.8, style === PROJECTED ? OUTLINED : {}),
      svg("text", { x: right + 16, y: top + 18 * at + 4 }, style.name),
    ])));
    right += 28 + 1.2 * Math.max(...column.map((style) => textWidth(style.name)));
  }
  const titleWidth = 1.2 * textWidth(title, `bold 13px ${FONT}`);
  right = Math.ceil(Math.max(right, width + titleWidth, coloring.range ? width + 150 : 0));

  picture.prepend(svg("rect", { width: right, height, fill: "white" }));
  const size = { viewBox: `0 0 ${right} ${height}`, width: right, height };
  for (const [name, value] of Object.entries(size)) picture.setAttribute(name, value);
  return new XMLSerializer().serializeToString(picture);
}

/** Rows of text as a spreadsheet reads them, by the rules of `vastpca export`. */
function delimited(rows, delimiter) {
  const isFormula = (text) => /^\s*[=+\-@]./s.test(text) && !/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text);
  const field = (text) => {
    const defused = isFormula(text) ? `'${text}` : text;
    return /[\t,;"\r\n]/.test(defused) ? `"${defused.replaceAll('"', '""')}"` : defused;
  };
  return rows.map((row) => `${row.map(field).join(delimiter)}\n`).join("");
}

const oneALine = (names) => delimited(names.map((name) => [name]), "\t");

/** These samples with all their annotations, after a row of headings. */
function annotatedRows(data, rows, digits) {
  const cells = (row) => data.columns.map((column) => cellOf(column, row, digits));
  return [
    [data.noun, ...data.columns.map((column) => column.name)],
    ...rows.map((row) => [data.names[row], ...cells(row)]),
  ];
}

// The interactive score plot. explorer.py prepares its data.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const [across, up, color] = ["x", "y", "color"].map((id) => document.getElementById(id));
const everyone = data.names.map((_, row) => row);
const size = everyone.length > 1000 ? 4.5 : everyone.length > 200 ? 7 : 10;
const SYMBOLS = ["circle", "triangle-up", "square"];
const COLUMNS_ON_HOVER = 10;

// Plotly reads tags, entities and formulas in every string that it draws.
const plain = (text) => String(text).replace(/[&<>$]/g, (mark) => `&#${mark.charCodeAt(0)};`);

function valueOf(column, row) {
  if (column.numbers) return column.numbers[row] ?? "unknown";
  return column.pooled[row] ?? column.groups[column.codes[row]];
}

// The points of one legend entry each.
function groupsOf(column) {
  if (!column) return [{ rows: everyone, marker: { color: data.plain } }];
  if (column.numbers) {
    const rows = everyone.filter((row) => column.numbers[row] !== null);
    const unknown = everyone.filter((row) => column.numbers[row] === null);
    const colorbar = { thickness: 14, len: 0.7, outlinewidth: 0 };
    const marker = { color: rows.map((row) => column.numbers[row]), colorscale: "Viridis", colorbar };
    colorbar.title = { text: plain(column.title), side: "right" };
    return [
      { rows: unknown, name: "unknown", marker: { color: data.unknown } },
      { rows, marker },
    ];
  }
  const groups = column.groups.map((name, code) => ({
    name,
    rank: code,
    rows: everyone.filter((row) => column.codes[row] === code),
    marker: {
      color: column.colors[code],
      symbol: SYMBOLS[code < column.named ? Math.floor(code / data.paletteSize) : 0],
    },
  }));
  // The pooled and the unknown are drawn first, so that they lie behind.
  return [...groups.slice(column.named), ...groups.slice(0, column.named)];
}

function draw() {
  const [x, y] = [data.components[across.value], data.components[up.value]];
  const column = data.columns[color.value];
  const onHover = [...new Set([column, ...data.columns])].filter(Boolean).slice(0, COLUMNS_ON_HOVER);
  const describe = (row) =>
    [
      `<b>${plain(data.names[row])}</b>`,
      ...onHover.map((each) => plain(`${each.title}: ${valueOf(each, row)}`)),
    ].join("<br>");
  const trace = (rows) => ({
    type: "scatter",
    mode: "markers",
    x: rows.map((row) => x.scores[row]),
    // Without a second component the points are spread out in the order of the file.
    y: rows.map((row) => (y ? y.scores[row] : row)),
  });

  const traces = groupsOf(column).map(({ rows, name, rank, marker }) => ({
    ...trace(rows),
    name: plain(name ?? ""),
    showlegend: name !== undefined,
    legendrank: rank,
    marker: { ...marker, size, opacity: 0.85, line: { color: "white", width: 0.4 } },
    hovertext: rows.map(describe),
    hoverinfo: "text",
  }));
  const ring = { symbol: "circle-open", color: "#d55e00", size: size + 6 };
  traces.push({ ...trace(data.outliers), marker: ring, showlegend: false, hoverinfo: "skip" });

  const axis = (text) => ({
    title: { text: plain(text) },
    gridcolor: "#f0f0f0",
    zerolinecolor: "#ccc",
    automargin: true,
  });
  const layout = {
    xaxis: axis(x.title),
    yaxis: { ...axis(y ? y.title : "Order in the input"), showticklabels: Boolean(y) },
    showlegend: true,
    legend: { title: { text: column?.groups ? plain(column.title) : "" }, itemsizing: "constant" },
    hoverlabel: { bgcolor: "white", align: "left" },
    hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 13 },
    margin: { t: 30, r: 20, b: 50, l: 60 },
  };
  Plotly.react("explorer", traces, layout, {
    responsive: true,
    displaylogo: false,
    showSendToCloud: false, // That button would upload the data.
    modeBarButtonsToRemove: ["select2d", "lasso2d"],
    toImageButtonOptions: { format: "svg", filename: "scores" },
  });
}

function offer(select, choices, start, nothing) {
  if (nothing) select.add(new Option(nothing, -1));
  choices.forEach((choice, at) => select.add(new Option(choice.title, at)));
  select.value = start;
  select.addEventListener("change", draw);
}

offer(across, data.components, 0);
offer(up, data.components, data.components.length > 1 ? 1 : -1, "input order");
offer(color, data.columns, color.dataset.start, "none");
draw();

// The lists around the plot: one component, and the selected samples.

const MAX_LISTED = 200;

function featureButton(data, at, colorBy) {
  const { names, ids } = data.features;
  const attributes = { type: "button", class: "feature", title: ids[at], click: () => colorBy(`feature:${at}`) };
  return html("button", attributes, short(names[at], 40));
}

/** A name and a number, over a bar of this share of the width. */
const barRow = (name, share, number, kind) =>
  html("li", { class: kind, style: `--share: ${100 * share}%` }, name, html("span", {}, number));

function showComponent(data, at, colorBy) {
  const { follows, ends, loadings } = data.components[at];
  const largest = Math.max(...ends.flat().map((feature) => Math.abs(loadings[feature])));
  const columnButton = (name) => {
    const column = data.columns.findIndex((each) => each.name === name);
    return column < 0 ? short(name) : button(short(name), () => colorBy(`column:${column}`));
  };
  const end = (heading, features, kind) => {
    const names = () => oneALine([...new Set(features.map((feature) => data.features.names[feature]))]);
    const rows = features.map((feature) =>
      barRow(featureButton(data, feature, colorBy), Math.abs(loadings[feature]) / largest,
        loadings[feature].toPrecision(2), kind));
    return features.length > 0 && html("div", { id: kind },
      html("h4", {}, heading, copyButton("Copy", names)), html("ul", { class: "bars" }, rows));
  };
  show(byId("component-details"),
    html("div", { id: "follows" },
      html("h4", {}, "Follows (R²)"),
      html("ul", { class: "bars" }, follows.map(({ name, r2 }) => barRow(columnButton(name), r2, r2.toFixed(2), "share"))),
      !follows.length && caption("No sheet column, clearly.")),
    end("Highest", ends[0], "positive"),
    end("Lowest", ends[1], "negative"));
}

function showSelection(data, rows, select, colorBy) {
  if (!rows.length) return show(byId("selection"));
  const table = (delimiter) => delimited(annotatedRows(data, rows), delimiter);
  const selected = maskOf(data, rows);
  const [headings, ...listed] = annotatedRows(data, rows.slice(0, MAX_LISTED), 6);
  const tableRow = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, short(cell, 80))));
  show(byId("selection"),
    html("h3", {}, `${counted(rows.length, data.noun)} selected`),
    !data.where.complete && caption(`Only the ${grouped(data.count)} that are drawn as dots can be selected.`),
    html("div", { class: "controls" },
      copyButton("Copy names", () => oneALine(rows.map((row) => data.names[row]))),
      copyButton("Copy table", () => table("\t")),
      button("Save as CSV", () => download("selection.csv", table(","), "text/csv")),
      button("Invert", () => select(rowsWhere(data.count, (row) => !selected[row]))),
      button("Clear", () => select([]))),
    rows.length < data.count && contrastList(data, rows, colorBy),
    html("div", { class: "scrolling listed", tabindex: 0 },
      html("table", {}, tableRow("th", headings), listed.map((cells) => tableRow("td", cells)))),
    rows.length > MAX_LISTED && caption(`The first ${MAX_LISTED} are listed. The buttons take all.`),
    conditionFor(data, rows.filter((row) => row < data.fitted)));
}

function contrastList(data, rows, colorBy) {
  const { columns, components, higher, lower } = contrastOf(data, rows);
  const features = (heading, found) => found.length > 0 &&
    html("li", {}, `${heading}, as reconstructed: `, found.map((at) => [featureButton(data, at, colorBy), " "]));
  return [
    html("h4", {}, "What sets them apart"),
    html("ul", { id: "contrast" },
      columns.map((text) => html("li", {}, text)),
      !columns.length && html("li", {}, "No sheet column clearly does."),
      components.length > 0 && html("li", {}, components.join("; ")),
      features("Higher", higher),
      features("Lower", lower)),
  ];
}

/** How to keep just these samples in a fit. Those that no condition can name go in a sheet. */
function conditionFor(data, rows) {
  if (!rows.length || !data.where.isFit) return null;
  const flag = whereFlag(data, rows);
  const selected = maskOf(data, rows);
  const save = () => {
    const marked = data.names.slice(0, data.fitted).map((name, row) => [name, selected[row] ? "yes" : "no"]);
    download("selected.csv", delimited([["id", "selected"], ...marked], ","), "text/csv");
  };
  return html("div", { id: "condition" },
    html("h4", {}, "To keep only these in a fit"),
    !flag && button("Save selected.csv", save),
    commandLine(flag ?? `${data.where.sheetFlag} selected.csv ${data.where.flag} 'selected == "yes"'`));
}

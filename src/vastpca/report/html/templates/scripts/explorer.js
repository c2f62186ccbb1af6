// Starts the explorer. One state decides what the menus, the plot and the lists show.

// What Back and Reload restore.
const REMEMBERED = ["x", "y", "color", "component"];

class Explorer {
  constructor(data) {
    this.data = data;
    const y = data.axes.length > 1 ? 1 : -1;
    this.state = { x: 0, y, color: data.firstColor, component: 0, zoom: null, ...searchSamples(data, "") };
    // The file may have been written anew since, with other components and columns.
    if (history.state?.page === data.page) Object.assign(this.state, history.state.choices);
    this.fillMenus();
    this.listen();
    this.update(this.state);
  }

  select = (selection) => this.update({ selection, foundInRest: [], query: "" });
  colorBy = (color) => this.update({ color });

  /** Change the state, and redraw what depends on the change. */
  update(changes) {
    const { data, state } = this;
    Object.assign(state, changes);
    if ("color" in changes) {
      this.coloring = coloringOf(data, state.color);
      showLegend(data, this.coloring, this.select);
    }
    if ("component" in changes) showComponent(data, state.component, this.colorBy);
    if ("selection" in changes) showSelection(data, state.selection, this.select, this.colorBy);
    if (REMEMBERED.some((name) => name in changes)) this.remember();
    this.setMenus();
    showSearchResult(data, state, this.coloring);
    const labels = state.selection.length <= MAX_LABELS ? state.selection : [];
    const names = labels.filter((row) => row < data.fitted).map((row) => data.names[row]);
    const command = plotCommand(data, state, this.coloring, names);
    show(byId("plot-command"), command && commandLine(command));
    this.draw();
  }

  draw() {
    const width = byId("plot").clientWidth;
    const size = { width, height: Math.max(0.72 * width, 330), ratio: Math.min(devicePixelRatio, 2) };
    this.plot = drawPlot(this.data, this.state, this.coloring, size);
    show(byId("picture"), this.plot.canvas, this.plot.picture);
    byId("tooltip").hidden = true;
  }

  remember() {
    const choices = Object.fromEntries(REMEMBERED.map((name) => [name, this.state[name]]));
    history.replaceState({ page: this.data.page, choices }, "");
  }

  fillMenus() {
    const { axes, components, columns } = this.data;
    const options = (items) => items.map(({ title }, at) => new Option(title, at));
    show(byId("x"), options(axes));
    show(byId("y"), options(axes), new Option("input order", -1));
    show(byId("component"), options(components));
    const colors = columns.map(({ name }, at) => new Option(short(name, 60), `column:${at}`));
    show(byId("color"), new Option("none", ""), colors);
  }

  setMenus() {
    const { state } = this;
    byId("feature-color")?.remove();
    if (state.color.startsWith("feature")) {
      byId("color").append(html("option", { id: "feature-color", value: state.color }, short(this.coloring.title)));
    }
    for (const name of [...REMEMBERED, "query"]) {
      if (byId(name).value !== String(state[name])) byId(name).value = state[name];
    }
    byId("reset").disabled = !state.zoom;
  }

  /** Put a component on an axis. If the other axis has it, the two change places. */
  setAxis(axis, at) {
    const other = axis === "x" ? "y" : "x";
    const swapped = this.state[other] === at && { [other]: this.state[axis] };
    const axes = { x: this.state.x, y: this.state.y, [axis]: at, ...swapped };
    if (axes.x < 0) axes.x = 0; // Only y can be the order of the input.
    this.update({ ...axes, zoom: null, ...(at >= 0 && { component: at }) });
  }

  listen() {
    const { data } = this;
    const on = (id, event, act) => byId(id).addEventListener(event, ({ target }) => act(target.value));
    on("x", "change", (value) => this.setAxis("x", Number(value)));
    on("y", "change", (value) => this.setAxis("y", Number(value)));
    on("color", "change", this.colorBy);
    on("component", "change", (value) => this.update({ component: Number(value) }));
    on("query", "input", afterTyping(data, (value) => this.update(searchSamples(data, value))));
    on("feature-query", "input", (value) => showFeatureMatches(data, value, this.colorBy));
    on("reset", "click", () => this.update({ zoom: null }));
    on("save", "click", () => download("scores.svg", plotFile(data, this.state, this.coloring), "image/svg+xml"));
    for (const link of document.querySelectorAll("a[data-component]")) {
      link.addEventListener("click", () => {
        const at = Number(link.dataset.component);
        const isOffPlot = at < data.axes.length && at !== this.state.x && at !== this.state.y;
        if (isOffPlot) this.setAxis("y", at);
        else this.update({ component: at });
      });
    }
    // After Back, browsers put old values into menus and send no event for it.
    for (const event of ["pageshow", "popstate", "hashchange"]) {
      addEventListener(event, () => setTimeout(() => (this.setMenus(), this.remember())));
    }
    const area = byId("plot");
    new ResizeObserver(() => area.clientWidth !== this.plot.frame.width && this.draw()).observe(byId("ruler")); // The plot itself changes height when redrawn.
    followPointer(data, this);
  }
}

/** In a large result, a search for every letter typed would make typing lag. */
function afterTyping(data, act) {
  let timer;
  return (value) => {
    clearTimeout(timer);
    if (data.count <= MAX_VECTOR_POINTS) act(value);
    else timer = setTimeout(() => act(value), 250);
  };
}

async function start() {
  for (const code of document.querySelectorAll(".command code")) {
    code.after(copyButton("Copy", () => code.textContent));
  }
  // On a touch screen the plot would otherwise trap a finger that wants to scroll.
  if (matchMedia("(pointer: coarse)").matches) document.querySelector("[value=scroll]").checked = true;
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));

  const data = await unpacked(JSON.parse(byId("data").textContent));
  byId("data").remove();
  const axes = data.components.filter((component) => component.scores);
  window.explorer = new Explorer({ ...data, axes, count: data.names.length });
}

start().catch((error) => {
  show(byId("picture"), `This browser cannot show the interactive plot: ${error.message}`);
  throw error;
});

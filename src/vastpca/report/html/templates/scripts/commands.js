// What to type to get the plot or the selection again. commands.py writes the fixed parts.

const MAX_CONDITION_BYTES = 100_000; // Linux refuses an argument of over 128 kB.

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

/** The command that draws the same samples, axes and colours as a figure file. */
function plotCommand(data, state, coloring, labels = []) {
  if (!data.command) return null;
  const numbers = [state.x, state.y].filter((at) => at >= 0).map((at) => at + 1);
  const slug = (text) => text.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 40);
  const name = [data.command.stem, ...numbers.map((number) => `PC${number}`)];
  name.push(...[coloring.flag, ...labels.slice(0, 1)].filter(Boolean).map(slug));
  // With "=", a name that starts with a dash is not taken for a flag.
  return [
    data.command.start,
    `--components ${numbers.join(",")}`,
    coloring.flag && `--color=${shellWord(coloring.flag)}`,
    ...labels.map((label) => `--labels=${shellWord(label)}`),
    `-o ${shellWord(`${name.join("-")}.svg`)}`,
  ].filter(Boolean).join(" ");
}

/** Conditions have no escapes, but join adjacent texts. */
function quoted(text) {
  if (!text.includes('"')) return `"${text}"`;
  return text.includes("'") ? text.split('"').map(quoted).join(` '"' `) : `'${text}'`;
}

function membership(name, values, isText) {
  const items = values.map((value) => (isText ? quoted(value) : value));
  return items.length === 1 ? `${name} == ${items[0]}` : `${name} in [${items.join(", ")}]`;
}

/** If the selection is exactly some groups of a column, the condition that says so. */
function byColumn(data, column, selected) {
  if (!column.where || !column.codes) return null;
  const codes = new Set(column.codes.filter((_, row) => selected[row]));
  const isExact = column.codes.subarray(0, data.fitted).every((code, row) => codes.has(code) === !!selected[row]);
  if (!isExact || codes.has(-1)) return null;
  const values = [...codes].sort((a, b) => a - b).map((code) => column.values[code]);
  return membership(column.where.name, values, column.where.isText);
}

/** The shortest flag that makes the fit keep just these samples, or null if none can be typed. */
function whereFlag(data, rows) {
  const { flag, id, isText, before, complete } = data.where;
  const selected = maskOf(data, rows);
  const names = (some) => some.map((row) => data.names[row]);
  const others = rowsWhere(data.fitted, (row) => !selected[row]);
  // These describe the selection only among the samples of the fit, and only if all are known.
  const relative = !complete ? [] : [
    ...data.columns.map((column) => byColumn(data, column, selected)),
    id && others.length && others.length < rows.length && `not ${membership(id, names(others), isText)}`,
  ];
  const conditions = [
    ...relative.filter(Boolean).map((condition) => (before ? `(${before}) and ${condition}` : condition)),
    id && membership(id, names(rows), isText),
  ].filter(Boolean);
  const [shortest] = conditions.sort((a, b) => a.length - b.length);
  if (!shortest || new Blob([shortest]).size > MAX_CONDITION_BYTES) return null;
  return `${flag} ${shellWord(shortest)}`;
}

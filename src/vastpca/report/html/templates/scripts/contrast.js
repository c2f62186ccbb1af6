// What sets the selected samples apart from the others. It describes them, and tests nothing.

const LEAST_Z = 2.5; // A random choice of as many samples often differs by fewer standard errors.
const LEAST_EXCESS = 0.08; // of a group's share inside the selection over that outside

/** The means inside and outside the selection, and their difference in standard deviations. */
function compared(values, selected) {
  const [counts, sums] = [[0, 0], [0, 0]];
  for (let row = 0; row < values.length; row++) {
    if (Number.isNaN(values[row])) continue;
    counts[selected[row]]++;
    sums[selected[row]] += values[row];
  }
  const count = counts[0] + counts[1];
  const mean = (sums[0] + sums[1]) / count;
  let squares = 0;
  for (let row = 0; row < values.length; row++) squares += (values[row] - mean) ** 2 || 0;
  const [outside, inside] = [sums[0] / counts[0], sums[1] / counts[1]];
  const effect = (inside - outside) / Math.sqrt(squares / count) || 0;
  const isClear = Math.abs(effect) * Math.sqrt((counts[0] * counts[1]) / count) >= LEAST_Z;
  return { inside, outside, effect, isClear };
}

function numberContrast({ name, numbers }, selected) {
  const { inside, outside, effect, isClear } = compared(numbers, selected);
  const text = `${short(name)}: a mean of ${rounded(inside)}, against ${rounded(outside)}`;
  // Halved, it compares with a difference of shares: two standard deviations separate fully.
  return { text, strength: isClear ? Math.abs(effect) / 2 : 0 };
}

/** The groups that are most over-represented in the selection. */
function groupContrast({ name, values, codes }, selected, size) {
  const excess = new Float64Array(values.length);
  const weights = [-1 / (codes.length - size), 1 / size];
  codes.forEach((code, row) => code >= 0 && (excess[code] += weights[selected[row]]));
  const clear = rowsWhere(values.length, (code) => excess[code] >= LEAST_EXCESS)
    .sort((a, b) => excess[b] - excess[a]).slice(0, 4)
    .map((code) => ({ code, ...compared(codes.map((each) => each === code), selected) }))
    .filter(({ isClear }) => isClear);
  const total = (key) => clear.reduce((sum, group) => sum + group[key], 0);
  const groups = clear.map(({ code }) => short(values[code], 60)).join(" or ");
  const shares = `${percent(total("inside"))} of these, ${percent(total("outside"))} of the others`;
  return { text: `${short(name)} = ${groups}: ${shares}`, strength: total("inside") - total("outside") };
}

/** Sentences on sheet columns and components, and the features that are higher and lower. */
function contrastOf(data, rows) {
  const selected = maskOf(data, rows);
  const strongest = (found, count) =>
    found.filter(({ strength }) => strength >= 0.25).sort((a, b) => b.strength - a.strength)
      .slice(0, count).map(({ text }) => text);
  const columns = data.columns.filter((column) => column.informative).map((column) =>
    column.numbers ? numberContrast(column, selected) : groupContrast(column, selected, rows.length));

  const difference = new Float64Array(data.features.names.length);
  const components = data.axes.map(({ name, scores, loadings }) => {
    const { inside, outside, effect, isClear } = compared(scores, selected);
    loadings.forEach((loading, at) => (difference[at] += loading * (inside - outside)));
    const text = `${name} is ${effect > 0 ? "higher" : "lower"} by ${rounded(Math.abs(effect), 2)} SD`;
    return { text, strength: isClear ? Math.abs(effect) / 2 : 0 };
  });
  const end = (sign) =>
    rowsWhere(difference.length, (at) => sign * difference[at] > 0)
      .sort((a, b) => sign * (difference[b] - difference[a])).slice(0, 8);
  return { columns: strongest(columns, 5), components: strongest(components, 3), higher: end(1), lower: end(-1) };
}

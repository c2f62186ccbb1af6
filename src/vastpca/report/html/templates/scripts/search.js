// Finds samples and features by name.

/** The rows with exactly these names, as in a pasted list, or else those that contain the text. */
function matching(lists, query) {
  const text = query.trim();
  const lower = text.toLowerCase();
  const pasted = new Set(text.split(/[\s,;]+/));
  const tests = [
    (name) => name === query || name === text,
    (name) => name.length === text.length && name.toLowerCase() === lower,
    ...(pasted.size > 1 ? [(name) => pasted.has(name)] : []),
    (name) => name.toLowerCase().includes(lower),
  ];
  for (const test of text ? tests : []) {
    const found = lists.map((names) => rowsWhere(names.length, (row) => test(names[row])));
    if (found.some((rows) => rows.length)) return found;
  }
  return lists.map(() => []);
}

function searchSamples(data, query) {
  const [selection, foundInRest] = matching([data.names, data.restNames ?? []], query);
  return { query, selection, foundInRest, zoom: null };
}

/** Say what the search found and, for a sample that it cannot mark, why not. */
function showSearchResult(data, state, coloring) {
  const { query, selection, foundInRest } = state;
  const advice = (name) => {
    const command = plotCommand(data, state, coloring, [name]);
    return command && [" This marks it:", commandLine(command)];
  };
  let message = "";
  if (foundInRest.length) {
    const name = data.restNames[foundInRest[0]];
    const more = foundInRest.length > 1 ? ` and ${grouped(foundInRest.length - 1)} more` : "";
    const axes = data.axes.filter((axis) => axis.rest).map((axis) => axis.name).join(", ");
    message = [
      `Found ${short(name, 60)}${more} in the density, for which this page holds no annotations`,
      axesOf(data, state).every((axis) => axis.rest) ? "." : [`, and only ${axes}.`, advice(name)],
    ];
  } else if (query.trim() && data.unnamed && !selection.length) {
    message = [
      `No match among the ${counted(data.count, data.noun)} that this page has room to name. ` +
        `It may be one of the other ${grouped(data.unnamed)}.`,
      advice(query.trim()),
    ];
  } else if (query.trim()) {
    message = selection.length ? `Found ${counted(selection.length, data.noun)}.`
      : `No ${data.noun} of this result has “${short(query.trim(), 60)}” in its name.`;
  }
  show(byId("search-result"), message);
}

function showFeatureMatches(data, query, colorBy) {
  const { names, ids, total, noun } = data.features;
  const found = [...new Set(matching([names, ids], query).flat())];
  const among = names.length < total ? ` among the ${grouped(names.length)} strongest, which this page holds` : "";
  show(byId("feature-matches"),
    found.slice(0, 12).map((at) => featureButton(data, at, colorBy)),
    found.length > 12 && caption(`and ${grouped(found.length - 12)} more`),
    query.trim() && !found.length && caption(`There is no such ${noun}${among}.`));
}

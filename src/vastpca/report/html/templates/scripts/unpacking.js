// Decodes the arrays that packing.py put into the page.

const ARRAY_TYPES = { f8: Float64Array, f4: Float32Array, i4: Int32Array, u2: Uint16Array };

/** A copy of parsed JSON, with every packed array in it decoded. */
async function unpacked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return Promise.all(value.map(unpacked));
  if ("deflated" in value) return unpackedArray(value);
  const entries = Object.entries(value).map(async ([key, item]) => [key, await unpacked(item)]);
  return Object.fromEntries(await Promise.all(entries));
}

async function unpackedArray({ deflated, type, rounding }) {
  const stream = new Response(bytesOf(deflated)).body;
  const content = new Response(stream.pipeThrough(new DecompressionStream("deflate")));
  if (type === "text") return content.json();
  const values = unshuffled(new Uint8Array(await content.arrayBuffer()), ARRAY_TYPES[type]);
  return rounding ? expanded(values, rounding) : values;
}

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
}

/** The first bytes of all numbers are stored together, then the second bytes, and so on. */
function unshuffled(planes, Type) {
  const size = Type.BYTES_PER_ELEMENT;
  const count = planes.length / size;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < size; plane++) {
    for (let at = 0; at < count; at++) bytes[at * size + plane] = planes[plane * count + at];
  }
  return new Type(bytes.buffer);
}

/** Each code stands for an interval. Values are spread over it, or they would show as stripes. */
function expanded(codes, { levels, scale, start, step }) {
  const edge = (_, code) => scale * Math.sinh(start + code * step);
  const edges = Float64Array.from({ length: levels + 1 }, edge);
  const random = seededRandom(start * 1e6);
  const values = new Float32Array(codes.length);
  for (let at = 0; at < codes.length; at++) {
    const low = edges[codes[at]];
    values[at] = low + (edges[codes[at] + 1] - low) * random();
  }
  return values;
}

/** Numbers from 0 to 1 that are the same on every visit. */
function seededRandom(seed) {
  const state = Uint32Array.of(seed);
  return () => {
    state[0] = Math.imul(state[0], 1664525) + 1013904223;
    return state[0] / 2 ** 32;
  };
}

/** The rows, out of `count`, that pass a test. */
function rowsWhere(count, test) {
  const rows = [];
  for (let row = 0; row < count; row++) if (test(row)) rows.push(row);
  return rows;
}

/** The least and the greatest value that is not NaN. */
function rangeOf(...arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (let at = 0; at < values.length; at++) {
      if (values[at] < low) low = values[at];
      if (values[at] > high) high = values[at];
    }
  }
  return [low, high];
}

/** A sample's value in a sheet column, as text. It is empty where the sheet has none. */
function cellOf(column, row, digits = 15) {
  if (!column.numbers) return column.values[column.codes[row]] ?? "";
  const value = column.numbers[row];
  if (Number.isNaN(value)) return "";
  return Number.isInteger(value) ? String(value) : rounded(value, Math.min(digits, column.digits));
}

// The frame of the score plot: its limits, ticks and titles.

/** Maps the values from `low` to `high` onto the pixels from `start` to `end`. */
function linearScale([low, high], start, end) {
  const factor = (end - start) / (high - low);
  return {
    start, end, low, high,
    toPixel: (value) => start + (value - low) * factor,
    toValue: (pixel) => low + (pixel - start) / factor,
  };
}

function padded([low, high]) {
  const margin = 0.05 * (high - low) || 1;
  return [low - margin, high + margin];
}

function frameOf(limits, width, height) {
  const [left, right, top, bottom] = [64, width - 14, 10, height - 46];
  return {
    width, height,
    x: linearScale(limits.x, left, right),
    y: linearScale(limits.y, bottom, top),
    contains: (x, y) => x >= left && x <= right && y >= top && y <= bottom,
  };
}

/** Round values, at least `spacing` pixels apart. */
function ticksOf({ low, high, start, end }, spacing) {
  const least = ((high - low) * spacing) / Math.abs(end - start);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function tickLabel(value) {
  const size = Math.abs(value);
  const clean = Number(value.toPrecision(10));
  return (size >= 1e6 || (size && size < 1e-3) ? clean.toExponential() : `${clean}`).replace("-", "−");
}

function drawAxes({ x, y, height }, xTitle, yTitle) {
  const line = (d, stroke) => svg("path", { d, stroke, fill: "none" });
  const text = (words, anchor, attributes) => svg("text", { "text-anchor": anchor, ...attributes }, words);
  const crossesZero = (scale) => scale.low < 0 && scale.high > 0;
  return svg("g", { "font-size": 12, fill: "#222" },
    crossesZero(x) && line(`M${x.toPixel(0)} ${y.start}V${y.end}`, "#0002"),
    crossesZero(y) && line(`M${x.start} ${y.toPixel(0)}H${x.end}`, "#0002"),
    line(`M${x.start} ${y.end}V${y.start}H${x.end}`, "#333"),
    ticksOf(x, 52).map((value) => [
      line(`M${x.toPixel(value)} ${y.start}v4`, "#333"),
      text(tickLabel(value), "middle", { x: x.toPixel(value), y: y.start + 18 }),
    ]),
    ticksOf(y, 40).map((value) => [
      line(`M${x.start} ${y.toPixel(value)}h-4`, "#333"),
      text(tickLabel(value), "end", { x: x.start - 7, y: y.toPixel(value) + 4 }),
    ]),
    text(xTitle, "middle", { id: "x-title", "font-size": 14, x: (x.start + x.end) / 2, y: height - 8 }),
    text(yTitle, "middle", {
      id: "y-title",
      "font-size": 14,
      transform: `translate(15 ${(y.start + y.end) / 2}) rotate(-90)`,
    }));
}

// The tracks: the input, a heat map for each gate, one unit, and the gradient.

const MOST_LINES = 4; // signals drawn as lines; more make a heat map, with a line for the picked one if they have names
const LINE_HEIGHT = 13, LONGEST_WORD = 90; // pixels
// Each curve's name, colour and weight. The first is wider, so that it shows where they coincide.
const PATHS = { total: ["all paths", "calm", 2], direct: ["direct path", "accent", 0.8] };
const FAINTEST = -12; // the lowest power of ten on a gradient's axis
let unitOrder = [];

const shownColumns = () => range(chosen.steps[1] - chosen.steps[0]).map((index) => chosen.steps[0] + index);
const visible = (token) => token.replaceAll("\n", "↵").replace(/^\s$/, "␣");

function inputTracks() {
  const { example, sublayer } = chosen, names = sublayer.stack.signals, found = [];
  if (example.tokens) found.push(wordTrack("tokens", "Input", example.tokens));
  if (example.labels) found.push(wordTrack("labels", "Label", example.labels));
  if (example.signals) {
    const values = unpacked(example, "signals", Float32Array), count = timesOf(example).length;
    const signals = names.map((name, index) => {
      const at = (column) => values[column * names.length + index];
      return { name, index, at, span: extent(range(count).map(at)) };
    });
    const many = names.length > MOST_LINES, named = names[0] !== "input 0";
    found.push(...signals.filter(({ index }) => !many || (named && index === chosen.signal)).map(signalTrack));
    if (many) found.push(signalMap(signals, count, named));
  }
  return chosen.condition in example.conditions ? [...found, conditionTrack()] : found;
}

// Words lie flat where all fit their steps, and else stand upright. Too close even for that, only
// runs of one word are named.
function wordTrack(name, title, words) {
  const texts = words.map(visible), widths = new Map([...new Set(texts)].map((text) => [text, textWidth(text)]));
  const widest = () => extent(shownColumns().map((column) => widths.get(texts[column])))[1];
  const upright = (pitch) => pitch >= 9 && widest() > pitch - 1;
  const draw = (context, frame) => {
    if (upright(frame.pitch)) {
      context.rotate(-Math.PI / 2);
      if (frame.pitch < 11) context.font = FONT.replace("11", frame.pitch);
      for (const column of shownColumns()) label(context, shortened(texts[column], LONGEST_WORD), 2 - frame.height, frame.x(column), "left", theme.ink);
    } else if (widest() <= frame.pitch - 1) {
      for (const column of shownColumns()) label(context, texts[column], frame.x(column), 10, "center", theme.ink);
    } else if (!runs(context, frame)) {
      label(context, "Zoom in to read them.", gutter, 10, "left");
    }
  };
  const runs = (context, frame) => {
    const edges = [...shownColumns().filter((column) => column === frame.first || texts[column] !== texts[column - 1]), frame.end];
    if (frame.end - frame.first < 3 * edges.length) return false;
    edges.slice(1).forEach((end, index) => {
      const start = edges[index], left = frame.x(start - 0.5), width = (end - start) * frame.pitch;
      context.fillStyle = index % 2 ? theme.line : theme.wash;
      context.fillRect(left, 0, width, frame.height);
      if (widths.get(texts[start]) < width - 4) label(context, texts[start], left + width / 2, 10, "center", theme.ink);
    });
    return true;
  };
  return { name, title, fit: (pitch) => (upright(pitch) ? Math.ceil(Math.min(widest(), LONGEST_WORD)) + 4 : 20), draw };
}

function signalTrack({ name, index, at, span }) {
  return {
    name: "signal",
    key: `signal-${index}`,
    title: name,
    height: 36,
    ends: () => distinct(span),
    draw: (context, frame) => line(context, frame, at, span, theme.ink),
    read: (column) => [`${name}: ${reading(at(column), span)}`],
  };
}

function signalMap(signals, count, named) {
  const codes = new Uint8Array(count * signals.length).map((_, index) => {
    const { at, span: [low, high] } = signals[index % signals.length];
    return Math.round((254 * (at(Math.floor(index / signals.length)) - low)) / (high - low || 1));
  });
  const rows = range(signals.length);
  return {
    name: "signals",
    title: `Input, ${signals.length} features`,
    side: [element("p", {}, `A row each, on its own scale.${named ? " Choose one for the line above." : ""}`), rampLegend(theme.levels, "low", "high")],
    height: named ? LINE_HEIGHT * rows.length : 72,
    rows: () => rows,
    names: named ? signals.map(({ name }) => name) : null,
    pick: named ? pickSignal : null,
    draw(context, frame) {
      paint(context, frame, codes, rows.length, rows, theme.levels);
      if (!named) rowNumbers(context, frame, rows);
    },
    read: (column, row) => [`${signals[row].name}: ${reading(signals[row].at(column), signals[row].span)}`],
  };
}

function conditionTrack() {
  const shares = unpacked(chosen.example.conditions, chosen.condition);
  const draw = (context, frame) => paint(context, frame, shares, 1, [0], theme.flags);
  return { name: "condition", side: element("p", {}, capital(chosen.condition)), height: 12, draw };
}

function heatTrack(plane) {
  const { sublayer, example } = chosen, width = widthOf(sublayer, plane), own = width === sublayer.units;
  const rows = () => (own ? unitOrder.slice(...chosen.rows) : range(width)); // not own: a projection
  const draw = (context, frame) => {
    paint(context, frame, codesOf(example, plane), width, rows(), paletteOf(plane));
    rowNumbers(context, frame, rows(), own ? rows().indexOf(chosen.unit) : -1);
  };
  const read = (column, unit) => {
    const alike = Object.keys(sublayer.gates).filter((other) => widthOf(sublayer, other) === width);
    const value = (other) => readable(other, codesOf(example, other)[column * width + unit]);
    return [`${own ? "Unit" : "Output"} ${unit}`, ...alike.map((other) => `${planeName(other)}: ${value(other)}`)];
  };
  return {
    name: plane,
    title: capital(planeName(plane)),
    side: [element("p", {}, MEANINGS[plane] ?? ""), planeLegend(plane)],
    height: Object.keys(sublayer.gates).length === 1 ? 192 : clamp(3 * width, 72, 128),
    rows,
    hasUnits: own,
    pick: own ? pickUnit : null,
    draw,
    read,
  };
}

function unitTrack(planes) {
  const { sublayer, example, unit } = chosen, own = planes.filter((plane) => widthOf(sublayer, plane) === sublayer.units);
  const code = (plane, column) => codesOf(example, plane)[column * sublayer.units + unit];
  const at = (plane) => (column) => valueOf(plane, code(plane, column));
  const colour = (plane) => (plane === "state" ? theme.ink : theme.series[own.indexOf(plane)]);
  const span = () => extent(own.flatMap((plane) => extent(shownColumns().map(at(plane)))));
  return {
    name: "unit",
    title: `Unit ${unit}`,
    side: own.map((plane) => lineLegend(colour(plane), plane)),
    height: 72,
    ends: () => span().map((value) => number(value, 2)),
    draw: (context, frame) => own.forEach((plane) => line(context, frame, at(plane), span(), colour(plane))),
    read: (column) => [`Unit ${unit}`, ...own.map((plane) => `${planeName(plane)}: ${readable(plane, code(plane, column))}`)],
  };
}

function gradientTrack() {
  const own = chosen.example.sublayers[chosen.sublayer.place];
  const curves = Object.keys(PATHS).filter((key) => own[key]).map((key) => [...PATHS[key], unpacked(own, key, Float32Array)]);
  if (!curves.some(([, , , logs]) => logs.some(Number.isFinite))) return null;
  const [least, most] = extent(curves.flatMap(([, , , logs]) => extent(logs)));
  const span = [clamp(Math.floor(least), FAINTEST, -1), Math.max(0, Math.ceil(most - 0.01))];
  return {
    name: "gradient",
    title: "Last output's gradient",
    side: curves.map(([name, colour]) => lineLegend(theme[colour], name)),
    height: 48,
    ends: () => span.map((power) => number(10 ** power)),
    draw: (context, frame) => curves.forEach(([, colour, weight, logs]) => line(context, frame, (column) => logs[column], span, theme[colour], weight)),
    read: (column) => curves.map(([name, , , logs]) => `${name}: ${number(logs[column] < -299 ? 0 : 10 ** logs[column])}`),
  };
}

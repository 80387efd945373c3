// The tracks that share the time axis: the input, a heat map for each gate, one unit, the gradient.

const GUTTER = 44; // pixels left of every track, for its axis
const FEWEST_COLUMNS = 4;
const MOST_LINES = 4; // signals drawn as lines; more make a heat map, under the first if it has a name
let tracks = [];
let unitOrder = [];

function buildTracks() {
  const planes = Object.keys(chosen.sublayer.gates);
  tracks = [...inputTracks(), ...planes.map(heatTrack), unitTrack(planes), gradientTrack(), axisTrack()];
  tracks = tracks.filter(Boolean);
  byId("tracks").replaceChildren(...tracks.map(mounted));
  drawTracks();
}

function mounted(track) {
  track.canvas = element("canvas", { style: `height: ${track.height}px` });
  track.cursor = element("div", { class: "cursor", hidden: "" });
  track.brush = element("div", { class: "brush", hidden: "" });
  const plot = element("div", { class: "plot", ...gestures(track) }, track.canvas, track.cursor, track.brush);
  const side = element("div", { class: "side" }, element("h3", {}, track.title), track.side ?? []);
  return element("div", { class: "track", "data-track": track.name }, side, plot);
}

function drawTracks() {
  const [first, end] = chosen.steps, all = timesOf(chosen.example).length, scale = devicePixelRatio;
  for (const track of tracks) {
    const { canvas, height } = track, width = Math.max(canvas.clientWidth, GUTTER + 1);
    [canvas.width, canvas.height] = [width * scale, height * scale];
    const context = canvas.getContext("2d");
    context.scale(scale, scale);
    Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    const pitch = (width - GUTTER) / (end - first);
    const x = (column) => GUTTER + (column - first + 0.5) * pitch;
    track.draw(context, { first, end, pitch, x, width, height });
  }
  byId("earlier").disabled = first === 0;
  byId("later").disabled = end === all;
  byId("zoom-out").disabled = end - first === all;
}

function label(context, text, x, y, align = "right", colour = SOFT) {
  Object.assign(context, { textAlign: align, fillStyle: colour });
  context.fillText(text, x, y);
}

// Where a pixel covers several cells, it shows their mean.
function paint(context, frame, codes, width, rows, { colours }) {
  const columns = frame.end - frame.first, scale = devicePixelRatio;
  const across = Math.min(columns, Math.ceil((frame.width - GUTTER) * scale));
  const down = Math.min(rows.length, Math.ceil(frame.height * scale));
  const image = new ImageData(across, down), edge = (i, of, all) => Math.floor((i * all) / of);
  for (let x = 0; x < across; x++) {
    const [left, right] = [x, x + 1].map((i) => frame.first + edge(i, across, columns));
    for (let y = 0; y < down; y++) {
      const top = edge(y, down, rows.length), bottom = edge(y + 1, down, rows.length);
      let sum = 0;
      for (let column = left; column < right; column++) {
        for (let row = top; row < bottom; row++) sum += codes[column * width + rows[row]];
      }
      const at = 4 * (y * across + x);
      image.data.set(colours[Math.round(sum / ((right - left) * (bottom - top)))], at);
      image.data[at + 3] = 255;
    }
  }
  const buffer = element("canvas", { width: across, height: down });
  buffer.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingEnabled = false;
  context.drawImage(buffer, GUTTER, 0, frame.width - GUTTER, frame.height);
}

function line(context, frame, valueAt, [low, high], colour) {
  const y = (value) => frame.height - 4 - clamp((value - low) / (high - low || 1), 0, 1) * (frame.height - 8);
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineJoin: "round" });
  context.lineWidth = frame.pitch < 1 ? 0.7 : 1.5;
  const path = new Path2D();
  let drawing = false;
  for (let column = frame.first; column < frame.end; column++) {
    const value = valueAt(column), known = !Number.isNaN(value), point = [frame.x(column), y(value)];
    if (known) path[drawing ? "lineTo" : "moveTo"](...point);
    if (known && frame.pitch > 12) context.fillRect(point[0] - 1.5, point[1] - 1.5, 3, 3);
    drawing = known;
  }
  context.stroke(path);
}

function backdrop(context, frame, low, high) {
  context.fillStyle = "#f7f8fa";
  context.fillRect(GUTTER, 0, frame.width, frame.height);
  label(context, high, GUTTER - 5, 6);
  label(context, low, GUTTER - 5, frame.height - 6);
}

function inputTracks() {
  const { example, sublayer } = chosen, names = sublayer.stack.signals, found = [];
  if (example.tokens) found.push(wordTrack("tokens", "Input", example.tokens));
  if (example.labels) found.push(wordTrack("labels", "Label", example.labels));
  if (example.signals) {
    const values = unpacked(example, "signals", Float32Array), count = timesOf(example).length;
    const signals = names.map((name, index) => {
      const at = (column) => values[column * names.length + index];
      return { name, at, span: extent(range(count).map(at)) };
    });
    const many = names.length > MOST_LINES, named = names[0] !== "input 0";
    found.push(...signals.slice(0, many ? Number(named) : MOST_LINES).map(signalTrack));
    if (many) found.push(signalMap(signals, count));
  }
  return chosen.condition in example.conditions ? [...found, conditionTrack()] : found;
}

const visible = (token) => token.replaceAll("\n", "↵").replace(/^\s$/, "␣");

function wordTrack(name, title, words) {
  const longest = extent(words.map((word) => word.length))[1];
  const slanted = longest > 3 && 7.5 * longest * words.length > byId("tracks").clientWidth - 250;
  const draw = (context, frame) => {
    context.font = "12px system-ui, sans-serif";
    const shown = words.slice(frame.first, frame.end).map(visible);
    const note = () => label(context, "Zoom in to read them.", GUTTER, frame.height - 9, "left");
    if (frame.pitch < 7) return note();
    const fits = shown.every((word) => context.measureText(word).width <= frame.pitch + 2);
    const tilt = slanted && !fits && frame.pitch >= 12;
    shown.forEach((word, index) => {
      context.save();
      context.translate(frame.x(frame.first + index), frame.height - 8);
      if (tilt) context.rotate(-0.6);
      const room = tilt ? 76 : frame.pitch + 2;
      while (word.length > 2 && context.measureText(word).width > room) word = `${word.slice(0, -2)}…`;
      label(context, word, 0, 0, tilt ? "left" : "center", INK);
      context.restore();
    });
  };
  return { name, title, height: slanted ? 54 : 20, draw };
}

function signalTrack({ name, at, span }) {
  const draw = (context, frame) => {
    backdrop(context, frame, ...span.map((value) => number(value, 2)));
    line(context, frame, at, span, INK);
  };
  const read = (column) => [`${name}: ${number(at(column), 5)}`];
  return { name: "signal", title: name, height: 32, draw, read };
}

function signalMap(signals, count) {
  const codes = new Uint8Array(count * signals.length).map((_, index) => {
    const { at, span: [low, high] } = signals[index % signals.length];
    return Math.round((254 * (at(Math.floor(index / signals.length)) - low)) / (high - low || 1));
  });
  const greys = palette("#f7f8fa", INK);
  return {
    name: "signals",
    title: `Input, ${signals.length} features`,
    side: [element("p", {}, "A row each, on its own scale."), rampLegend(greys, "low", "high")],
    height: 72,
    draw: (context, frame) => paint(context, frame, codes, signals.length, range(signals.length), greys),
    read(column, down) {
      const { name, at } = signals[Math.floor(down * signals.length)];
      return [`${name}: ${number(at(column), 5)}`];
    },
  };
}

function conditionTrack() {
  const shares = unpacked(chosen.example.conditions, chosen.condition);
  const { colours } = palette("#eeb99c", ACCENT);
  colours[0] = [247, 248, 250]; // any other share shows, however small
  const draw = (context, frame) => paint(context, frame, shares, 1, [0], { colours });
  return { name: "condition", side: element("p", {}, capital(chosen.condition)), height: 12, draw };
}

function heatTrack(plane) {
  const { sublayer, example } = chosen, width = widthOf(sublayer, plane), own = width === sublayer.units;
  const rows = () => (own ? unitOrder.slice(...chosen.rows) : range(width)); // not own: a projection
  const unitAt = (down) => rows()[Math.floor(down * rows().length)];
  const draw = (context, frame) => {
    const units = rows(), y = (row) => clamp(((row + 0.5) * frame.height) / units.length, 6, frame.height - 6);
    paint(context, frame, codesOf(example, plane), width, units, paletteOf(plane));
    const picked = own ? units.indexOf(chosen.unit) : -1, every = Math.ceil((units.length * 16) / frame.height);
    for (let row = 0; row < units.length; row += every) {
      if (picked < 0 || Math.abs(y(row) - y(picked)) > 11) label(context, units[row], GUTTER - 5, y(row));
    }
    if (picked >= 0) label(context, `${chosen.unit} ▸`, GUTTER - 1, y(picked), "right", ACCENT);
  };
  const read = (column, down) => {
    const unit = unitAt(down), alike = Object.keys(sublayer.gates).filter((other) => widthOf(sublayer, other) === width);
    const value = (other) => readable(other, codesOf(example, other)[column * width + unit]);
    return [`${own ? "Unit" : "Output"} ${unit}`, ...alike.map((other) => `${planeName(other)}: ${value(other)}`)];
  };
  return {
    name: plane,
    title: capital(planeName(plane)),
    side: [element("p", {}, MEANINGS[plane] ?? ""), planeLegend(plane)],
    height: Object.keys(sublayer.gates).length === 1 ? 192 : clamp(3 * width, 72, 128),
    draw,
    read,
    unitAt: own ? unitAt : null,
  };
}

function unitTrack(planes) {
  const { sublayer, example, unit } = chosen, own = planes.filter((plane) => widthOf(sublayer, plane) === sublayer.units);
  const code = (plane, column) => codesOf(example, plane)[column * sublayer.units + unit];
  const at = (plane) => (column) => valueOf(plane, code(plane, column));
  const colour = (plane) => (plane === "state" ? INK : SERIES[own.indexOf(plane)]);
  const draw = (context, frame) => {
    const columns = range(frame.end - frame.first).map((index) => frame.first + index);
    const span = extent(own.flatMap((plane) => extent(columns.map(at(plane)))));
    backdrop(context, frame, ...span.map((value) => number(value, 2)));
    for (const plane of own) line(context, frame, at(plane), span, colour(plane));
  };
  return {
    name: "unit",
    title: `Unit ${unit}`,
    side: own.map((plane) => lineLegend(colour(plane), plane)),
    height: 72,
    draw,
    read: (column) => [`Unit ${unit}`, ...own.map((plane) => `${planeName(plane)}: ${readable(plane, code(plane, column))}`)],
  };
}

const PATHS = { total: ["all paths", CALM], direct: ["direct path", ACCENT] };
const FAINTEST = -12; // the lowest power of ten on a gradient's axis

function gradientTrack() {
  const own = chosen.example.sublayers[chosen.sublayer.place];
  const curves = Object.keys(PATHS).filter((key) => own[key]).map((key) => [...PATHS[key], unpacked(own, key, Float32Array)]);
  if (!curves.some(([, , logs]) => logs.some(Number.isFinite))) return null;
  const [least, most] = extent(curves.flatMap(([, , logs]) => extent(logs)));
  const span = [clamp(Math.floor(least), FAINTEST, -1), Math.max(0, Math.ceil(most - 0.01))];
  const draw = (context, frame) => {
    backdrop(context, frame, ...span.map((power) => number(10 ** power)));
    for (const [, colour, logs] of curves) line(context, frame, (column) => logs[column], span, colour);
  };
  return {
    name: "gradient",
    title: "Last output's gradient",
    side: curves.map(([name, colour]) => lineLegend(colour, name)),
    height: 48,
    draw,
    read: (column) => curves.map(([name, , logs]) => `${name}: ${number(logs[column] < -299 ? 0 : 10 ** logs[column])}`),
  };
}

function axisTrack() {
  const times = timesOf(chosen.example);
  const draw = (context, frame) => {
    let column = frame.first, last = -1;
    for (const step of ticks(times[frame.first], times[frame.end - 1], frame.width / 90, 1)) {
      while (column + 1 < frame.end && times[column + 1] <= step) column++;
      const text = whole(chosen.example.stride > 1 ? step : times[column]);
      const x = Math.min(frame.x(column), frame.width - context.measureText(text).width / 2);
      if (column !== last) label(context, text, x, 8, "center");
      last = column;
    }
  };
  const order = chosen.sublayer.direction === "forward" ? "left to right" : "right to left";
  return { name: "axis", side: element("p", {}, `Steps, read ${order}`), height: 16, draw };
}

function stepTitle(column) {
  const { example } = chosen, times = timesOf(example);
  const last = column + 1 < times.length ? times[column + 1] - 1 : example.last;
  if (example.stride > 1) return `Steps ${whole(times[column])} to ${whole(last)}`;
  const token = example.tokens ? ` “${visible(example.tokens[column])}”` : "";
  return `Step ${whole(times[column])}${token}${example.labels ? ` · ${example.labels[column]}` : ""}`;
}

function zoomTo(first, end) {
  const all = timesOf(chosen.example).length, count = Math.min(all, Math.max(Math.round(end - first), FEWEST_COLUMNS));
  const start = clamp(Math.round((first + end - count) / 2), 0, all - count);
  chosen.steps = [start, start + count];
  drawTracks();
}

function zoomBy(factor, anchor = 0.5) {
  const [first, end] = chosen.steps, centre = first + anchor * (end - first), count = (end - first) * factor;
  zoomTo(centre - anchor * count, centre + (1 - anchor) * count);
}

function panBy(share) {
  const [first, end] = chosen.steps, shift = Math.round(share * (end - first));
  zoomTo(first + shift, end + shift);
}

function zoomAll() {
  chosen.rows = [0, chosen.sublayer.units];
  zoomTo(0, timesOf(chosen.example).length);
}

function gestures(track) {
  let start = null;
  const placeOf = (event) => {
    const box = track.canvas.getBoundingClientRect(), [first, end] = chosen.steps, width = box.width - GUTTER;
    const across = clamp((event.clientX - box.left - GUTTER) / width, 0, 1 - 1e-9);
    const down = clamp((event.clientY - box.top) / box.height, 0, 1 - 1e-9);
    return { across, down, width, column: first + Math.floor(across * (end - first)) };
  };
  const dragged = (now) => ({
    steps: Math.abs(now.across - start.across) * now.width > 6,
    rows: Boolean(track.unitAt) && Math.abs(now.down - start.down) * track.height > 20,
  });
  const between = (now, key) => [start[key], now[key]].sort((a, b) => a - b);
  const cover = (node, width, [left, right], [top, bottom] = [0, 1]) => {
    node.hidden = false;
    Object.assign(node.style, { left: `${GUTTER + left * width}px`, width: `${(right - left) * width}px` });
    Object.assign(node.style, { top: `${100 * top}%`, bottom: `${100 * (1 - bottom)}%` });
  };
  const clear = () => {
    hideTip();
    for (const other of tracks) other.cursor.hidden = other.brush.hidden = true;
  };
  return {
    pointerdown(event) {
      if (event.button) return;
      start = placeOf(event);
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      const now = placeOf(event), [first, end] = chosen.steps;
      const edges = [now.column, now.column + 1].map((column) => (column - first) / (end - first));
      for (const other of tracks.slice(0, -1)) cover(other.cursor, now.width, edges);
      showTip(event, [stepTitle(now.column), ...(track.read?.(now.column, now.down) ?? [])]);
      if (!start) return;
      const { steps, rows } = dragged(now);
      if (steps || rows) cover(track.brush, now.width, steps ? between(now, "across") : [0, 1], rows ? between(now, "down") : [0, 1]);
    },
    pointerup(event) {
      if (!start) return;
      const now = placeOf(event), { steps, rows } = dragged(now);
      const [first, last] = between(now, "column"), [top, bottom] = between(now, "down");
      start = null;
      clear();
      if (rows) {
        const [above, below] = chosen.rows;
        chosen.rows = [above + Math.floor(top * (below - above)), above + Math.ceil(bottom * (below - above))];
      }
      if (steps) zoomTo(first, last + 1);
      else if (rows) drawTracks();
      else if (track.unitAt) pickUnit(track.unitAt(now.down));
    },
    pointercancel: () => (start = null),
    pointerleave: clear,
    wheel(event) {
      if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
      event.preventDefault();
      zoomBy(event.deltaY > 0 ? 1.25 : 0.8, placeOf(event).across);
    },
  };
}

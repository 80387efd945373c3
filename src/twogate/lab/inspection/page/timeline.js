// The frame of the tracks that share the time axis, and what they draw with.
//
// A track has a `name`, a `height`, and `draw(context, frame)`. It may have a `title`, a `side`,
// `ends()` for the labels of its own axis, `rows()` with their `names`, `fit(pitch)` for another
// height, `read(column, row)` for its tip, and `pick(row)`.

const LEAST_GUTTER = 44, NAMED_GUTTER = 92;
let gutter = LEAST_GUTTER; // pixels left of every track, for its axis
let tracks = [];

function buildTracks() {
  const planes = Object.keys(chosen.sublayer.gates);
  tracks = [...inputTracks(), ...planes.map(heatTrack), unitTrack(planes), gradientTrack()].filter(Boolean);
  keepingFocus(() => byId("tracks").replaceChildren(...tracks.map(mounted)));
  tracks.push(axisTrack());
  byId("axis").replaceChildren(mounted(tracks.at(-1)));
  byId("origin").textContent = `Example: ${exampleName(chosen.example)}. Steps are read ${chosen.sublayer.direction === "forward" ? "left to right" : "right to left"}.`;
  drawTracks();
}

function mounted(track) {
  track.canvas = element("canvas");
  track.cursor = element("div", { class: "cursor", hidden: "" });
  track.brush = element("div", { class: "brush", hidden: "" });
  const names = track.names && element("div", { class: "names" }, track.names.map((name, row) => element("div", { title: name, class: row === chosen.signal ? "picked" : "" }, name)));
  const plot = element("div", { class: "plot", ...gestures(track), ...(track.title ? keys(track) : {}) }, track.canvas, track.cursor, track.brush, names);
  const side = element("div", { class: "side" }, track.title && element("h3", {}, track.title), track.side ?? []);
  return element("div", { class: names ? "track named" : "track", "data-track": track.name }, side, plot);
}

function drawTracks() {
  const [first, end] = chosen.steps, all = timesOf(chosen.example).length, scale = devicePixelRatio;
  const widest = (texts) => extent(texts.map((text) => textWidth(text)))[1] + 8;
  const names = isNarrow() ? tracks.flatMap((track) => track.names ?? []) : [];
  gutter = Math.ceil(Math.max(LEAST_GUTTER, Math.min(widest(names), NAMED_GUTTER), widest(tracks.flatMap((track) => track.ends?.() ?? []))));
  byId("gates").style.setProperty("--gutter", `${gutter}px`);
  const width = Math.max(tracks[0].canvas.clientWidth, gutter + 1), pitch = (width - gutter) / (end - first);
  const x = (column) => gutter + (column - first + 0.5) * pitch;
  for (const track of tracks) {
    const { canvas } = track, height = (track.height = track.fit?.(pitch) ?? track.height);
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
    const context = canvas.getContext("2d");
    context.scale(scale, scale);
    Object.assign(context, { font: FONT, textBaseline: "middle" });
    const frame = { first, end, pitch, x, width, height };
    if (track.ends) backdrop(context, frame, ...track.ends());
    track.draw(context, frame);
  }
  const whole = end - first === all && chosen.rows[1] - chosen.rows[0] === chosen.sublayer.units;
  const idle = { earlier: first === 0, later: end === all, "zoom-in": end - first <= FEWEST_COLUMNS, "zoom-out": whole, "zoom-all": whole };
  // A button that is really disabled would drop the focus.
  for (const [id, value] of Object.entries(idle)) byId(id).setAttribute("aria-disabled", value);
  remember();
}

const isNarrow = () => getComputedStyle(byId("tracks").firstChild).display === "block";

function label(context, text, x, y, align = "right", colour = theme.soft) {
  Object.assign(context, { textAlign: align, fillStyle: colour });
  context.fillText(text, x, y);
}

// As many of the rows' numbers as have room.
function rowNumbers(context, frame, rows, picked = -1) {
  const y = (row) => clamp(((row + 0.5) * frame.height) / rows.length, 6, frame.height - 6);
  for (let row = 0; row < rows.length; row += Math.ceil((rows.length * 18) / frame.height)) {
    if (picked < 0 || Math.abs(y(row) - y(picked)) > 11) label(context, rows[row], gutter - 5, y(row));
  }
  if (picked >= 0) label(context, `${rows[picked]} ▸`, gutter - 1, y(picked), "right", theme.accent);
}

// Where a pixel covers several cells, it shows their mean.
function paint(context, frame, codes, width, rows, { colours }) {
  const columns = frame.end - frame.first, scale = devicePixelRatio;
  const across = Math.min(columns, Math.ceil((frame.width - gutter) * scale));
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
  context.drawImage(buffer, gutter, 0, frame.width - gutter, frame.height);
}

function line(context, frame, valueAt, [low, high], colour, weight = 1) {
  const y = (value) => frame.height - 4 - clamp((value - low) / (high - low || 1), 0, 1) * (frame.height - 8);
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineJoin: "round" });
  context.lineWidth = weight * (frame.pitch < 1 ? 1.1 : 1.5);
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
  context.fillStyle = theme.wash;
  context.fillRect(gutter, 0, frame.width, frame.height);
  if (high !== low) label(context, high, gutter - 5, 6);
  label(context, low, gutter - 5, frame.height - 6);
}

// Under each step's number stands its own date or time, if the data has one and there is room.
function axisTrack() {
  const { example } = chosen, times = timesOf(example), dates = example.dates ?? [];
  const draw = (context, frame) => {
    const room = 20 + Math.max(50, ...[dates[frame.first], dates[frame.end - 1]].map((date) => textWidth(date ?? "")));
    const steps = ticks(times[frame.first], times[frame.end - 1], Math.max(4, (frame.width - gutter) / room), 1);
    const taken = [-Infinity, -Infinity]; // how far each line of labels is filled
    let column = frame.first;
    for (const step of steps.length ? steps : [times[frame.first]]) {
      while (column + 1 < frame.end && times[column + 1] <= step) column++;
      const texts = [whole(example.stride > 1 && !dates.length ? step : times[column])];
      if (dates.length) texts.push(shortened(dates[column], frame.width));
      for (const [row, text] of texts.entries()) {
        const half = textWidth(text) / 2, centre = clamp(frame.x(column), half, frame.width - half);
        if (centre - half < taken[row] + 8) break;
        taken[row] = centre + half;
        label(context, text, centre, 12 + 14 * row, "center", row ? theme.ink : theme.soft);
        context.fillRect(frame.x(column) - 0.5, 0, 1, 4);
      }
    }
  };
  return { name: "axis", height: dates.length ? 34 : 20, draw };
}

function stepTitle(column) {
  const { example } = chosen, times = timesOf(example);
  const last = column + 1 < times.length ? times[column + 1] - 1 : example.last;
  const row = example.rows && unpacked(example, "rows", Int32Array)[column];
  const place = [example.dates?.[column], example.rows && (row ? `row ${row}` : "in no row")].filter(Boolean).join(" · ");
  if (example.stride > 1) return [`Steps ${whole(times[column])} to ${whole(last)}`, place && `from ${place}`];
  const token = example.tokens ? ` “${visible(example.tokens[column])}”` : "";
  return [`Step ${whole(times[column])}${token}${example.labels ? ` · ${example.labels[column]}` : ""}`, place];
}

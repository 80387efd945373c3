// The charts of the statistics: contrast, units and gradient flow.

const RANKED = 12; // units in the contrast's chart
const MOST_ROWS = 1024; // in the table of units

const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const picking = (node, unit, ...lines) => mark(node, [`Unit ${unit}`, ...lines], unit);
const linear = (low, high, title, format = (value) => number(value, digitsFor([low, high], 0.02, 3))) => ({ low, high, title, format });
const powers = (low, high, title) => ({ low, high, title, format: (power) => number(10 ** power), least: 1 });

// Each panel is [title, explanation, a function from its width to its content, legend].
function setPanels(id, panels) {
  const built = panels.filter(Boolean).map(([title, about, content, legend = []]) => {
    const node = element("div", { class: "panel" }, element("h3", {}, title), element("p", {}, about), legend);
    return { node, title, content };
  });
  byId(id).replaceChildren(...built.map(({ node }) => node));
  built.forEach(({ node, title, content }, index) => {
    const part = content(node.clientWidth);
    node.append(part.querySelector?.(".mark") ? filled(part, marked(`${id}-${index}`, title), []) : part);
  });
}

// `marks` gets the functions from values to pixels. A `y` without a format has no ticks.
function chart(width, height, x, y, marks) {
  const levels = y.format ? ticks(y.low, y.high, 6, y.least) : [];
  const left = Math.max(62, ...levels.map((value) => 27 + textWidth(y.format(value))));
  const right = width - Math.max(8, textWidth(x.format(x.high)) / 2), top = 8, bottom = height - 36;
  const scale = ({ low, high }, from, to) => (value) => from + clamp((value - low) / (high - low || 1), 0, 1) * (to - from);
  const toX = scale(x, left, right), toY = scale(y, bottom, top);
  const text = (content, attributes) => shape("text", { "text-anchor": "middle", ...attributes }, content);
  const inside = (content, centre) => clamp(centre, textWidth(content) / 2, width - textWidth(content) / 2);
  const room = Math.max(44, ...ticks(x.low, x.high, 6, x.least).map((value) => 16 + textWidth(x.format(value))));
  const across = ticks(x.low, x.high, Math.min(12, (right - left) / room), x.least).flatMap((value) => [
    shape("line", { x1: toX(value), x2: toX(value), y1: top, y2: bottom, stroke: theme.line }),
    text(x.format(value), { x: inside(x.format(value), toX(value)), y: bottom + 17 }),
  ]);
  const down = levels.flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: toY(value), y2: toY(value), stroke: theme.line }),
    text(y.format(value), { x: left - 9, y: toY(value) + 4, "text-anchor": "end" }),
  ]);
  const titles = [
    text(x.title, { x: inside(x.title, (left + right) / 2), y: height - 4 }),
    y.title && text(y.title, { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }),
  ];
  return shape("svg", { height }, across, down, titles, marks(toX, toY));
}

const dot = (cx, cy, fill, attributes = {}) => shape("circle", { cx, cy, r: 4, fill, ...attributes });
const rowLabel = (text, y, fill = theme.soft) => shape("text", { x: 55, y: y + 4, "text-anchor": "end", style: `fill: ${fill}` }, text);
const tableRow = (tag, cells, attributes = {}) => element("tr", attributes, cells.map((cell) => element(tag, {}, cell)));

// By the gate that "Rank by" names.
function rankedUnits() {
  const own = contrastOf(chosen.sublayer), plane = byId("contrast-plane").value;
  const { inside, outside } = own.gates[plane].by_unit, gap = (unit) => Math.abs(inside[unit] - outside[unit]);
  return plane === own.gate ? own.ranked : range(inside.length).sort((a, b) => gap(b) - gap(a));
}

function drawContrast() {
  const own = contrastOf(chosen.sublayer);
  byId("contrast").querySelector(".tools").hidden = !own;
  byId("contrast-about").textContent = own
    ? `${capital(own.condition)}, against the rest: ${counted(own.steps, "step")} and ${whole(own.other_steps)}.`
    : "There is nothing to compare here. Choose some steps with --marks, --label or --token.";
  setPanels("contrast-panels", own ? [layerPanel(own), rankingPanel(own), ablationPanel(own)] : []);
}

function layerPanel({ gates }) {
  const rows = Object.entries(gates).map(([plane, { inside, outside }]) =>
    tableRow("td", [planeName(plane), ...[inside, outside, inside - outside].map(fixed)]));
  const table = element("table", {}, tableRow("th", ["", "there", "elsewhere", "difference"]), rows);
  return ["The whole layer", "Means over all units.", () => element("div", { class: "wide" }, table)];
}

function rankingPanel({ gates }) {
  const plane = byId("contrast-plane").value, { inside, outside } = gates[plane].by_unit;
  const units = rankedUnits().slice(0, RANKED);
  const span = isGate(plane) ? [0, 1] : extent(units.flatMap((unit) => [inside[unit], outside[unit]]));
  const marks = (x, y) => units.map((unit, rank) =>
    picking(shape("g", {},
      shape("rect", { y: y(rank) - 8, width: "100%", height: 16, fill: "transparent" }),
      rowLabel(`unit ${unit}`, y(rank), unit === chosen.unit ? theme.accent : theme.soft),
      shape("line", { x1: x(inside[unit]), x2: x(outside[unit]), y1: y(rank), y2: y(rank), stroke: theme.grey, "stroke-opacity": 0.5, "stroke-width": 3 }),
      dot(x(outside[unit]), y(rank), theme.grey),
      dot(x(inside[unit]), y(rank), theme.accent)), unit, `there: ${number(inside[unit])}`, `elsewhere: ${number(outside[unit])}`));
  const rows = { low: units.length - 0.5, high: -0.5 };
  const content = (width) => chart(width, 44 + 16 * units.length, linear(...span, `mean ${planeName(plane)}`), rows, marks);
  return ["The units that differ most", "", content, [lineLegend(theme.accent, "there"), lineLegend(theme.grey, "elsewhere")]];
}

function ablationPanel({ ablation, gate }) {
  const title = "Do those units matter?";
  if (!ablation) return [title, "No ablation was run for this layer and condition.", () => ""];
  const { units, change, controls, confirmed, measured_on: target } = ablation;
  const beaten = controls.filter((control) => change > control).length;
  const about =
    `${confirmed ? "Yes." : "No clear sign."} The ${counted(units.length, "unit")} whose ${planeName(gate)} differs most ` +
    `${units.length > 1 ? "were" : "was"} frozen at the mean state, and the model was run again on a sample. That moved ${target} ` +
    `farther than in ${beaten} of ${controls.length} tries with as many other units` +
    `${!confirmed && beaten === controls.length ? ", but only a little" : ""}.`;
  const marks = (x, y) => [
    rowLabel("those", y(0), theme.accent),
    rowLabel("others", y(1)),
    mark(dot(x(change), y(0), theme.accent, { r: 6 }), [`Units ${units.join(", ")}`, number(change)]),
    ...controls.map((control, index) =>
      mark(dot(x(control), y(1) + 5 * ((index % 3) - 1), theme.grey, { "fill-opacity": 0.75 }), ["Other units", number(control)])),
  ];
  const axis = linear(0, 1.05 * Math.max(change, ...controls), "root mean square change");
  return [title, about, (width) => chart(width, 130, axis, { low: 1.5, high: -0.5 }, marks)];
}

const lifeOf = (unit) => chosen.sublayer.half_life[unit] ?? Infinity;
const statusOf = (unit) => ["dead", "frozen"].find((status) => chosen.sublayer[status].includes(unit)) ?? "";

// From left to right, as the arrow keys go, with the picked one once more on top.
function unitDots(place, describe) {
  const units = range(chosen.sublayer.units).sort((a, b) => place(a)[0] - place(b)[0]);
  const dots = units.map((unit) =>
    picking(dot(...place(unit), statusOf(unit) ? theme.grey : theme.calm, { r: 3.5, "fill-opacity": 0.6 }), unit, statusOf(unit), ...describe(unit)));
  return [...dots, dot(...place(chosen.unit), theme.accent, { r: 5, "pointer-events": "none" })];
}

function drawUnits() {
  const { sublayer } = chosen, gates = Object.keys(sublayer.gates).filter(isGate);
  const saturating = gates.length ? gates : ["state"].filter((plane) => "low" in sublayer.gates[plane]);
  byId("units-about").textContent =
    `Dead, always at 0: ${whole(sublayer.dead.length)} of ${whole(sublayer.units)}. ` +
    `Frozen at another value: ${whole(sublayer.frozen.length)}. A dot is a unit; choose one to follow it.`;
  setPanels("unit-panels", [sublayer.half_life && lifePanel(), ...saturating.map(saturationPanel)]);
  drawTable(saturating);
  scrollToPicked();
}

function lifePanel() {
  const { sublayer } = chosen, ranks = [];
  range(sublayer.units).sort((a, b) => lifeOf(a) - lifeOf(b) || 0).forEach((unit, rank) => (ranks[unit] = rank));
  const [low, high] = extent(sublayer.half_life.map(Math.log10));
  const x = { ...linear(0, sublayer.units - 1, "units, from the shortest memory"), least: 1 };
  const y = powers(Math.floor(low), Math.floor(high) + 1, "steps");
  const marks = (toX, toY) => unitDots(
    (unit) => [toX(ranks[unit]), toY(Math.log10(lifeOf(unit)))],
    (unit) => [`half-life: ${number(lifeOf(unit))} steps`]);
  const about = `The steps until half is gone, at the mean ${keepGate(sublayer)} gate.`;
  return ["Memory half-life", about, (width) => chart(width, 220, x, y, marks)];
}

function saturationPanel(plane) {
  const { low, high } = chosen.sublayer.gates[plane].by_unit, below = isGate(plane) ? "below 0.1" : "below -0.9";
  const marks = (x, y) => [
    shape("line", { x1: x(0), y1: y(1), x2: x(1), y2: y(0), stroke: theme.grey, "stroke-dasharray": "3 4" }),
    ...unitDots(
      (unit) => [x(low[unit]), y(high[unit])],
      (unit) => [`${below}: ${percent(low[unit])}`, `above 0.9: ${percent(high[unit])}`]),
  ];
  const axes = [below, "above 0.9"].map((side) => linear(0, 1, `time ${side}`, percent));
  const about = "On the dashed line, it is always at a limit.";
  return [`Saturation of the ${planeName(plane)}`, about, (width) => chart(width, 220, ...axes, marks)];
}

let sorting = { title: "Unit", sign: 1 };

function drawTable(saturating) {
  const { sublayer } = chosen, stat = (plane, key) => (unit) => sublayer.gates[plane].by_unit[key][unit];
  const memory = widthOf(sublayer, "state") === sublayer.units ? "state" : "cell";
  const columns = [
    ["Unit", (unit) => unit, String],
    ["Status", (unit) => statusOf(unit).length, (_, unit) => statusOf(unit) || "changes"],
    ...(sublayer.half_life ? [["Half-life", lifeOf, (life) => number(life)]] : []),
    ...saturating.flatMap((plane) => [
      ...(isGate(plane) ? [[`Mean ${plane}`, stat(plane, "mean"), fixed]] : []),
      [`${capital(plane)} saturated`, (unit) => stat(plane, "low")(unit) + stat(plane, "high")(unit), percent],
    ]),
    ...["mean", "min", "max"].map((key) => [`${capital(key)} ${memory}`, stat(memory, key), fixed]),
  ];
  const [, sorted] = columns.find(([title]) => title === sorting.title) ?? columns[0];
  const units = range(sublayer.units).sort((a, b) => sorting.sign * (sorted(a) - sorted(b)) || 0);
  const heads = columns.map(([title], index) => {
    const current = title === sorting.title;
    const click = () => {
      sorting = { title, sign: current ? -sorting.sign : -1 };
      keepingFocus(() => drawTable(saturating));
    };
    const button = element("button", { click, "data-key": `sort-${index}` }, title, current && (sorting.sign > 0 ? "\u00a0↑" : "\u00a0↓"));
    return element("th", current ? { "aria-sort": sorting.sign > 0 ? "ascending" : "descending" } : {}, button);
  });
  const rows = units.slice(0, MOST_ROWS).map((unit) =>
    mark(tableRow("td", columns.map(([, value, format]) => format(value(unit), unit)), unit === chosen.unit ? { class: "picked" } : {}), [], unit));
  const cut = units.length > MOST_ROWS ? [element("caption", {}, `The first ${whole(MOST_ROWS)} in this order`)] : [];
  byId("unit-table").replaceChildren(...cut, element("tr", {}, heads), ...rows);
}

function scrollToPicked() {
  const frame = byId("unit-table").parentNode, row = frame.querySelector(".picked");
  const hidden = row && (row.offsetTop < frame.scrollTop + row.offsetHeight || row.offsetTop + row.offsetHeight > frame.scrollTop + frame.clientHeight);
  if (hidden) frame.scrollTop = row.offsetTop - frame.clientHeight / 2;
}

function drawGradient() {
  const { sublayer } = chosen, flow = sublayer.gradient, measured = flow?.sequences.length ?? 0;
  byId("gradient").hidden = measured < 2;
  if (measured < 2) return;
  const memory = "cell" in sublayer.gates ? "cell" : "state";
  byId("gradient-about").textContent =
    `How much of the gradient of this layer's last output reaches the ${memory} at each earlier step. ` +
    "Where little arrives, training can hardly learn from that step.";
  const keys = Object.keys(PATHS).filter((key) => flow[key]);
  const lastSeen = Math.max(0, ...keys.map((key) => flow[key].findLastIndex((share) => share > 10 ** FAINTEST)));
  const longest = Math.min(measured, lastSeen + 2);
  const curves = keys.map((key) => [...PATHS[key], flow[key].slice(0, longest)]);
  const [least, most] = extent(curves.flatMap(([, , , shares]) => shares.map(Math.log10)));
  const x = { ...linear(0, longest - 1, "steps back", whole), least: 1 };
  const y = powers(clamp(Math.floor(least), FAINTEST, -1), Math.max(0, Math.ceil(most - 0.01)), "share of the gradient");
  const counts = flow.sequences.slice(0, longest), typical = counts.filter((count) => 2 * count >= counts[0]).length;
  const show = (back, event) => {
    const area = byKey("gradient-chart").querySelector("rect"), box = area.getBoundingClientRect(), rule = area.nextSibling;
    const values = curves.map(([name, , , shares]) => `${name}: ${number(shares[back])}`), offset = (box.width * back) / (longest - 1 || 1);
    rule.setAttribute("transform", `translate(${offset})`);
    rule.classList.add("current");
    const lines = [`${counted(back, "step")} back`, ...values, counted(counts[back], "sequence")];
    showTip(event ? pointOf(event) : centreOf(rule), lines, event && byFinger(event));
  };
  const point = (event) => {
    const box = event.target.getBoundingClientRect();
    show(Math.round(clamp((event.clientX - box.left) / box.width, 0, 1) * (longest - 1)), event);
  };
  const marks = (toX, toY) => {
    const area = { x: toX(0), y: toY(y.high), width: toX(x.high) - toX(0), height: toY(y.low) - toY(y.high) };
    return [
      ...curves.flatMap(([, colour, weight, shares]) => {
        const points = shares.map((share, back) => [toX(back), toY(Math.log10(share))]);
        return [points.slice(0, typical), points.slice(typical - 1)].map((part, few) => shape("polyline", {
          points: part.join(" "), stroke: theme[colour], fill: "none", "stroke-width": 2 * weight, "stroke-dasharray": few ? "3 4" : "none",
        }));
      }),
      shape("rect", { ...area, fill: "transparent", pointermove: point, click: point }),
      shape("line", { class: "rule", x1: area.x, x2: area.x, y1: area.y, y2: area.y + area.height }),
    ];
  };
  const fewer = counts.at(-1) < counts[0];
  const title = counts[0] > 1 ? `The median of ${fewer ? "up to " : ""}${counts[0]} sequences` : "One sequence";
  const about = [
    fewer && `Only ${counts.at(-1)} ${counts.at(-1) > 1 ? "reach" : "reaches"} ${counted(longest - 1, "step")} back.`,
    typical < longest && "Where fewer than half are left, the lines are dashed.",
    keepGate(sublayer)
      ? `The direct path is the product of the ${keepGate(sublayer)} gates. The other paths go through the weights, and may add to it or cancel it.`
      : "A plain RNN has no direct path: all of it goes through the weights.",
  ];
  const legend = curves.map(([name, colour]) => lineLegend(theme[colour], name));
  const content = (width) => filled(chart(width, 240, x, y, marks), browsing("gradient-chart", title, () => longest, show), []);
  setPanels("gradient-panels", [[title, about.filter(Boolean).join(" "), content, legend]]);
}

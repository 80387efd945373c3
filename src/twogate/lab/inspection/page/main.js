// The controls, and what each of them draws again.

function pickSublayer(sublayer, condition = chosen.condition) {
  const before = chosen.sublayer, examples = sublayer.stack.examples, row = chosen.example?.row;
  chosen.sublayer = sublayer;
  const layers = [...new Set(SUBLAYERS.map((other) => other.layer))];
  setOptions("layer", layers.map((name) => [name, name]), sublayer.layer);
  setOptions("direction", SUBLAYERS.filter((other) => other.layer === sublayer.layer).map(({ direction }) => [direction, direction]), sublayer.direction);
  setOptions("condition", sublayer.contrasts.map((own) => [own.condition, own.condition]), condition);
  byId("unit").max = sublayer.units - 1;
  byId("about").textContent =
    `${sublayer.kind.toUpperCase()} · ${counted(sublayer.units, "unit")} · ${counted(sublayer.steps, "step")} in ${counted(sublayer.sequences, "sequence")}`;
  chosen.rows = [0, sublayer.units];
  chosen.unit = sublayer.half_life ? range(sublayer.units).reduce((a, b) => (!statusOf(b) && (statusOf(a) || lifeOf(b) > lifeOf(a)) ? b : a)) : 0;
  if (before?.stack !== sublayer.stack) {
    chosen.signal = 0;
    const preview = ({ tokens }) => (tokens ? ` · ${isSpelling(tokens) ? tokens.slice(0, 30).join("") : tokens.slice(0, 8).join(" ")}` : "");
    setOptions("example", examples.map((own, index) => [index, exampleName(own) + preview(own)]));
    setExample(examples.find((own) => own.row === row) ?? examples[0]);
  }
  pickCondition();
}

function setExample(example) {
  chosen.example = example;
  chosen.steps = [0, timesOf(example).length];
  byId("example").value = chosen.sublayer.stack.examples.indexOf(example);
}

function showCondition() {
  const holds = (example) => chosen.condition in example.conditions && unpacked(example.conditions, chosen.condition).some(Boolean);
  if (!holds(chosen.example)) setExample(chosen.sublayer.stack.examples.find(holds) ?? chosen.example);
}

function pickCondition() {
  chosen.condition = byId("condition").value;
  const { sublayer } = chosen, own = contrastOf(sublayer);
  const planes = Object.keys(sublayer.gates).filter((plane) => widthOf(sublayer, plane) === sublayer.units);
  setOptions("contrast-plane", planes.map((plane) => [plane, planeName(plane)]), own?.gate);
  setOptions("text-plane", planes.map((plane) => [plane, planeName(plane)]), byId("text-plane").value || planes.at(-1));
  const orders = ["number", sublayer.half_life && "half-life", own && "contrast"].filter(Boolean);
  setOptions("order", orders.map((order) => [order, order]), byId("order").value);
  setUnit(own ? own.ranked[0] : chosen.unit);
}

function setUnit(unit) {
  chosen.unit = byId("unit").value = clamp(Math.round(unit) || 0, 0, chosen.sublayer.units - 1);
}

function pickUnit(unit) {
  setUnit(unit);
  drawAll();
}

function pickSignal(signal) {
  chosen.signal = signal;
  buildTracks();
}

function drawAll() {
  const order = byId("order").value;
  unitOrder = order === "contrast" ? rankedUnits() : range(chosen.sublayer.units);
  if (order === "half-life") unitOrder.sort((a, b) => lifeOf(b) - lifeOf(a) || 0);
  hideTip();
  readTheme();
  // Parts are empty for a moment, in which a shorter page would lose its place.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  keepingFocus(() => [buildTracks, drawText, drawContrast, drawUnits, drawGradient].forEach((draw) => draw()));
  document.body.style.minHeight = "";
  const { position } = getComputedStyle(byId("controls"));
  chosenTheme.scrollPaddingTop = `${8 + (position === "sticky" ? byId("controls").offsetHeight : 0)}px`;
}

function pickChosenSublayer() {
  const own = SUBLAYERS.filter((sublayer) => sublayer.layer === byId("layer").value);
  pickSublayer(own.find((sublayer) => sublayer.direction === byId("direction").value) ?? own[0]);
}

function showFinding({ layer, condition, unit }) {
  pickSublayer(SUBLAYERS[layer], condition || chosen.condition);
  if (condition) showCondition();
  if (unit) setUnit(Number(unit));
}

// What a change of each control sets, in an order in which none undoes an earlier one.
const CHANGES = {
  layer: [pickChosenSublayer],
  direction: [pickChosenSublayer],
  condition: [pickCondition, showCondition],
  example: [() => setExample(chosen.sublayer.stack.examples[byId("example").value])],
  unit: [() => setUnit(byId("unit").valueAsNumber)],
  order: [],
  "contrast-plane": [],
  "text-plane": [],
};
const CLICKS = {
  earlier: () => panBy(-0.5),
  later: () => panBy(0.5),
  "zoom-in": () => zoomBy(0.5),
  "zoom-out": () => zoomBy(2),
  "zoom-all": zoomAll,
  theme() {
    chosenTheme.colorScheme = isDark() ? "light" : "dark";
    drawAll();
  },
};
const apply = (id) => CHANGES[id].forEach((step) => step());

// The choices live in the page's history entry, so that Back and Reload return to them. The
// browser's own memory, which would restore the controls and not the pictures, is turned off.
function remember() {
  const values = Object.keys(CHANGES).map((id) => [id, byId(id).value]);
  try {
    history.replaceState({ values, steps: chosen.steps, rows: chosen.rows, signal: chosen.signal, theme: chosenTheme.colorScheme }, "");
  } catch {
    // a notebook's frame has no history
  }
}

// The file may have been written anew since, so a choice that it lacks is passed over.
function recall({ values, steps, rows, signal, theme }) {
  for (const [id, value] of values) {
    const control = byId(id);
    if (control.options && ![...control.options].some((option) => option.value === value)) continue;
    control.value = value;
    apply(id);
  }
  chosen.steps = within(...steps, FEWEST_COLUMNS, timesOf(chosen.example).length);
  chosen.rows = within(...rows, 1, chosen.sublayer.units);
  chosen.signal = signal < chosen.sublayer.stack.signals.length ? signal : 0;
  chosenTheme.colorScheme = theme;
}

for (const id of Object.keys(CHANGES)) {
  byId(id).addEventListener("change", () => {
    apply(id);
    drawAll();
  });
}
for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);
filled(byId("passages"), marked("passages", "The text"), []);
filled(byId("unit-table").parentNode, marked("unit-table", "The units"), []);

const FINDINGS = [...byId("findings").querySelectorAll("button")];
for (const button of FINDINGS) {
  button.addEventListener("click", () => {
    showFinding(button.dataset);
    drawAll();
    const section = byId(button.dataset.section);
    section.focus({ preventScroll: true });
    section.scrollIntoView({ behavior: matchMedia("(prefers-reduced-motion)").matches ? "auto" : "smooth" });
  });
}
showFinding(FINDINGS[0]?.dataset ?? { layer: 0 });
if (history.state?.values) recall(history.state);
drawAll();

systemIsDark.addEventListener("change", drawAll);
let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== document.body.clientWidth) requestAnimationFrame(drawAll);
  drawnWidth = document.body.clientWidth;
}).observe(document.body);

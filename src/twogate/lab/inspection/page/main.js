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
    const preview = ({ tokens }) => (tokens ? ` · ${tokens.slice(0, 8).join(" ")}` : "");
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
  buildTracks();
}

function pickCondition() {
  chosen.condition = byId("condition").value;
  const { sublayer } = chosen, own = contrastOf(sublayer);
  const planes = Object.keys(sublayer.gates).filter((plane) => widthOf(sublayer, plane) === sublayer.units);
  setOptions("contrast-plane", planes.map((plane) => [plane, planeName(plane)]), own?.gate);
  const orders = ["number", sublayer.half_life && "half-life", own && "contrast"].filter(Boolean);
  setOptions("order", orders.map((order) => [order, order]), byId("order").value);
  setOrder();
  pickUnit(own ? own.ranked[0] : chosen.unit);
}

function setOrder() {
  const order = byId("order").value;
  unitOrder = order === "contrast" ? contrastOf(chosen.sublayer).ranked : range(chosen.sublayer.units);
  if (order === "half-life") unitOrder.sort((a, b) => lifeOf(b) - lifeOf(a) || 0);
}

function pickUnit(unit) {
  chosen.unit = byId("unit").value = clamp(Math.round(unit) || 0, 0, chosen.sublayer.units - 1);
  drawAll();
}

function drawAll() {
  hideTip();
  for (const draw of [buildTracks, drawText, drawContrast, drawUnits, drawGradient]) draw();
}

function pickChosenSublayer() {
  const own = SUBLAYERS.filter((sublayer) => sublayer.layer === byId("layer").value);
  pickSublayer(own.find((sublayer) => sublayer.direction === byId("direction").value) ?? own[0]);
}

function showFinding({ layer, condition }) {
  pickSublayer(SUBLAYERS[layer], condition);
  if (condition) showCondition();
}

const CHANGES = {
  layer: [pickChosenSublayer],
  direction: [pickChosenSublayer],
  example: [() => setExample(chosen.sublayer.stack.examples[byId("example").value]), buildTracks],
  unit: [() => pickUnit(byId("unit").valueAsNumber)],
  order: [setOrder, drawTracks],
  condition: [pickCondition, showCondition],
  "contrast-plane": [drawContrast],
  "text-plane": [drawText],
};
const CLICKS = {
  earlier: () => panBy(-0.5),
  later: () => panBy(0.5),
  "zoom-in": () => zoomBy(0.5),
  "zoom-out": () => zoomBy(2),
  "zoom-all": zoomAll,
};
for (const [id, steps] of Object.entries(CHANGES)) byId(id).addEventListener("change", () => steps.forEach((step) => step()));
for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);

const FINDINGS = [...byId("findings").querySelectorAll("button")];
for (const button of FINDINGS) {
  button.addEventListener("click", () => {
    showFinding(button.dataset);
    byId(button.dataset.section).scrollIntoView({ behavior: "smooth" });
  });
}
showFinding(FINDINGS[0]?.dataset ?? { layer: 0, condition: "" });

let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== document.body.clientWidth) requestAnimationFrame(drawAll);
  drawnWidth = document.body.clientWidth;
}).observe(document.body);

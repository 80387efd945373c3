// The data, the reader's choices, and helpers. Users' text enters the page as text nodes only.
"use strict";

const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);

// One entry for each direction of each layer: its statistics, and where its examples are.
const SUBLAYERS = DATA.stacks
  .flatMap((stack) => stack.limits.map((limits, place) => ({ stack, limits, place })))
  .map((sublayer, index) => ({ ...sublayer, ...DATA.layers[index] }));

const chosen = { sublayer: null, example: null, unit: 0, signal: 0, condition: "", steps: [0, 1], rows: [0, 1] };

const FONT = "11px system-ui, sans-serif"; // of canvases and charts
const MEANINGS = {
  reset: "1 lets the candidate see the old state; 0 hides it.",
  update: "1 keeps the old state; 0 replaces it by the candidate.",
  input: "1 writes the candidate into the cell; 0 ignores it.",
  forget: "1 keeps the cell's memory; 0 wipes it.",
  output: "1 lets the cell out; 0 hides it.",
  candidate: "What the step offers to write.",
  cell: "The memory.",
  state: "What the layer puts out.",
};

const isGate = (plane) => DATA.gates.includes(plane);
const planeName = (plane) => (isGate(plane) ? `${plane} gate` : plane);
const keepGate = (sublayer) => sublayer.keep_gate;
const widthOf = (sublayer, plane) => sublayer.gates[plane].by_unit.mean.length;
const contrastOf = (sublayer) => sublayer.contrasts.find((own) => own.condition === chosen.condition);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const whole = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const fixed = (value) => value.toFixed(3).replace("-0.000", "0.000");
const percent = (share) => `${Math.round(100 * share)}%`;

function number(value, digits = 3) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "none" : value < 0 ? "-∞" : "∞";
  const size = Math.abs(value), [mantissa, power] = value.toExponential(digits - 1).split("e");
  if (size && (size < 1e-3 || size >= 1e9)) return `${+mantissa}e${+power}`;
  if (size >= 10 ** digits) return whole(Math.round(value.toPrecision(7))); // float32 has no more
  return (+value.toPrecision(digits)).toLocaleString("en", { maximumSignificantDigits: digits });
}

// The digits that give numbers over this span to `share` of it.
const digitsFor = ([low, high], share, least) =>
  low === high ? Math.max(least, 5) : clamp(Math.ceil(Math.log10(Math.max(-low, high) / (share * (high - low))) + 0.5), least, 7);

const distinct = (span) => span.map((value) => number(value, digitsFor(span, 0.1, 2)));
const reading = (value, span) => number(value, digitsFor(span, 0.01, 5));

const RULER = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
const textWidth = (text) => RULER.measureText(text).width;

function shortened(text, room) {
  const letters = [...text];
  while (letters.length > 1 && textWidth(text) > room) text = `${letters.slice(0, --letters.length).join("")}…`;
  return text;
}

function extent(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 0];
}

function ticks(low, high, most, least = 0) {
  const rough = Math.max((high - low) / most, least) || 1, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step - 1e-9), last = Math.floor(high / step + 1e-9);
  return range(last - first + 1).map((index) => (first + index) * step);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

function setOptions(id, options, wanted) {
  const select = byId(id);
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => String(value) === String(wanted))) select.value = wanted;
  select.disabled = options.length < 2;
}

// Decodes a base64 field in place, the first time that it is needed.
function unpacked(owner, key, Type = Uint8Array) {
  if (typeof owner[key] === "string") {
    const text = atob(owner[key]), bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    owner[key] = new Type(bytes.buffer);
  }
  return owner[key];
}

const timesOf = (example) => unpacked(example, "times", Int32Array);
const codesOf = (example, plane) => unpacked(example.sublayers[chosen.sublayer.place].planes, plane);

// Undoes `_codes` in views.py.
function valueOf(plane, code) {
  if (isGate(plane)) return code / 254;
  const limit = chosen.sublayer.limits[plane], share = code / 127 - 1;
  return limit * (limit > 1 ? share * Math.abs(share) : share);
}

function readable(plane, code) {
  const value = valueOf(plane, code);
  return chosen.sublayer.limits[plane] < 0.5 || Math.abs(value) >= 10 ? number(value, 2) : value.toFixed(2);
}

const isSpelling = (tokens) => tokens.every((token) => [...token].length <= 1);

function exampleName(example) {
  const excerpt = example.excerpt ? `, steps ${whole(timesOf(example)[0])} to ${whole(example.last)}` : "";
  const thinned = example.stride > 1 ? `, means of ${whole(example.stride)} steps` : "";
  return `${example.name ?? `sequence ${example.row}`}${excerpt}${thinned}${example.label === null ? "" : ` · ${example.label}`}`;
}

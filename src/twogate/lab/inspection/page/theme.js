// Colours. The style sheet defines them for both themes, and canvases and charts read them here.

const theme = {};
const chosenTheme = document.documentElement.style;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (chosenTheme.colorScheme ? chosenTheme.colorScheme === "dark" : systemIsDark.matches);

function readTheme() {
  const probe = document.body.appendChild(element("i"));
  const colour = (name) => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  for (const name of ["ink", "soft", "line", "grey", "wash", "accent", "calm"]) theme[name] = colour(name);
  theme.series = ["calm", "accent", "green", "violet", "ochre", "ink"].map(colour);
  theme.shares = palette(range(5).map((index) => colour(`share-${index}`)));
  theme.signed = palette(range(5).map((index) => colour(`signed-${index}`)));
  theme.levels = palette([theme.wash, theme.ink]);
  theme.flags = palette([colour("signed-3"), theme.accent]);
  theme.flags.colours[0] = theme.levels.colours[0]; // any other share shows, however small
  probe.remove();
  byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
}

// A colour for each code from 0 to 254.
function palette(stops) {
  const parts = stops.map((stop) => stop.match(/[\d.]+/g).slice(0, 3).map(Number));
  const colours = range(255).map((code) => {
    const place = (code / 254) * (stops.length - 1), low = Math.min(Math.floor(place), stops.length - 2);
    return parts[low].map((part, i) => Math.round(part + (parts[low + 1][i] - part) * (place - low)));
  });
  return { stops, colours };
}

const paletteOf = (plane) => (isGate(plane) ? theme.shares : theme.signed);

function rampLegend({ stops }, low, high) {
  const style = `background: linear-gradient(to right, ${stops})`;
  return element("span", { class: "legend" }, low, element("i", { class: "ramp", style }), high);
}

const planeLegend = (plane) =>
  rampLegend(paletteOf(plane), ...[0, 254].map((code) => number(valueOf(plane, code), 2)));

const lineLegend = (colour, text) =>
  element("span", { class: "legend" }, element("i", { class: "swatch", style: `background: ${colour}` }), text);

// The examples' text, coloured by one unit.

const MOST_TOKENS = 3000; // of one example

function drawText() {
  const { sublayer, unit } = chosen, examples = sublayer.stack.examples.filter((example) => example.tokens);
  byId("text").hidden = !examples.length;
  if (!examples.length) return;
  const plane = byId("text-plane").value;
  byId("text-unit").textContent = unit;
  byId("text-legend").replaceChildren(planeLegend(plane));
  byId("passages").replaceChildren(...examples.map((example) => passage(example, plane)));
}

function passage(example, plane) {
  const { sublayer, unit } = chosen, codes = codesOf(example, plane);
  const characters = isSpelling(example.tokens);
  const tokens = example.tokens.slice(0, MOST_TOKENS).flatMap((token, column) => {
    const code = codes[column * sublayer.units + unit], [red, green, blue] = paletteOf(plane).colours[code];
    const dark = 0.3 * red + 0.59 * green + 0.11 * blue < 130;
    const style = `background: rgb(${red},${green},${blue}); color: ${dark ? "#fff" : "#000"}`;
    const tip = [`“${visible(token)}”`, example.labels?.[column], `${planeName(plane)}: ${readable(plane, code)}`];
    return [mark(element("span", { class: "token", style }, token), tip), characters ? "" : " "];
  });
  const more = example.tokens.length - MOST_TOKENS;
  const text = element("div", { dir: "auto" }, tokens, more > 0 && ` … and ${whole(more)} more`);
  return element("div", { class: "passage" }, element("span", {}, exampleName(example)), text);
}

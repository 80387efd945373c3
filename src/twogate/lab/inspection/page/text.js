// The examples' text, coloured by one unit.

const MOST_TOKENS = 3000; // of one example

function drawText() {
  const { sublayer, unit } = chosen, examples = sublayer.stack.examples.filter((example) => example.tokens);
  byId("text").hidden = !examples.length;
  if (!examples.length) return;
  const planes = Object.keys(sublayer.gates).filter((plane) => widthOf(sublayer, plane) === sublayer.units);
  setOptions("text-plane", planes.map((plane) => [plane, planeName(plane)]), byId("text-plane").value || planes.at(-1));
  const plane = byId("text-plane").value;
  byId("text-unit").textContent = unit;
  byId("text-legend").replaceChildren(planeLegend(plane));
  byId("passages").replaceChildren(...examples.map((example) => passage(example, plane)));
}

function passage(example, plane) {
  const { sublayer, unit } = chosen, codes = codesOf(example, plane);
  const characters = example.tokens.every((token) => [...token].length <= 1);
  const tokens = example.tokens.slice(0, MOST_TOKENS).flatMap((token, column) => {
    const code = codes[column * sublayer.units + unit], [red, green, blue] = paletteOf(plane).colours[code];
    const dark = 0.3 * red + 0.59 * green + 0.11 * blue < 130;
    const style = `background: rgb(${red},${green},${blue}); color: ${dark ? "#fff" : INK}`;
    const tip = tipped(`“${visible(token)}”`, example.labels?.[column], `${planeName(plane)}: ${readable(plane, code)}`);
    return [element("span", { class: "token", style, ...tip }, token), characters ? "" : " "];
  });
  const more = example.tokens.length - MOST_TOKENS;
  const text = element("div", { dir: "auto" }, tokens, more > 0 && ` … and ${whole(more)} more`);
  return element("div", { class: "passage" }, element("span", {}, exampleName(example)), text);
}

// Runs before a page's own script. `layoutFaults()` lists text that overlaps, is clipped or is
// off the page, in the document, the charts and the canvases.
{
  const canvas = CanvasRenderingContext2D.prototype, { fillText, scale } = canvas;
  canvas.scale = function (...factors) {
    this.canvas.texts = []; // each drawing begins with this call
    scale.apply(this, factors);
  };
  canvas.fillText = function (text, x, y) {
    const ink = this.measureText(text), matrix = this.getTransform();
    const corners = [[x - ink.actualBoundingBoxLeft, y - ink.actualBoundingBoxAscent], [x + ink.actualBoundingBoxRight, y + ink.actualBoundingBoxDescent]];
    const points = corners.map(([x, y]) => matrix.transformPoint({ x, y }));
    const [xs, ys] = ["x", "y"].map((axis) => points.map((point) => point[axis] / devicePixelRatio).sort((a, b) => a - b));
    this.canvas.texts.push({ text: String(text), xs, ys });
    fillText.call(this, text, x, y);
  };

  const moved = ({ xs, ys }, { left, top }) => ({ left: left + xs[0], right: left + xs[1], top: top + ys[0], bottom: top + ys[1] });
  const beyond = (box, frame) => box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
  const common = (a, b) => ({ left: Math.max(a.left, b.left), right: Math.min(a.right, b.right), top: Math.max(a.top, b.top), bottom: Math.min(a.bottom, b.bottom) });

  window.layoutFaults = () => {
    const root = document.documentElement, faults = [], boxes = [];
    const add = (text, box, frame) => {
      if (beyond(box, frame.getBoundingClientRect())) faults.push(`“${text}” leaves its ${frame.className.baseVal ?? (frame.className || frame.tagName)}`);
      boxes.push({ text, ...common(box, box) });
    };
    scrollTo(0, 0);
    for (const node of document.querySelectorAll(".scroll")) node.scrollTop = 0;
    document.getElementById("bar").style.position = "static"; // or it lies over the tracks, by design
    if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
    for (const node of document.querySelectorAll(".wide")) if (node.scrollWidth > node.clientWidth) faults.push("a panel scrolls sideways");
    for (const node of document.querySelectorAll("canvas")) {
      for (const drawn of node.texts) add(drawn.text, moved(drawn, node.getBoundingClientRect()), node);
    }
    for (const node of document.querySelectorAll("select, input")) {
      if (node.offsetWidth) add(node.id, node.getBoundingClientRect(), node.closest("section, nav"));
    }
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
    while (walker.nextNode()) {
      const node = walker.currentNode, parent = node.parentElement, text = node.data.trim();
      if (!text || parent.closest("script, select, noscript, #tip")) continue;
      range.selectNode(node);
      const window = parent.closest(".scroll, #passages, .names div");
      for (const box of [...range.getClientRects()].slice(0, parent.matches(".names div") ? 1 : undefined)) {
        if (window) boxes.push({ text, ...common(box, window.getBoundingClientRect()) });
        else add(text, box, parent.closest("svg, .panel, button, section, body"));
      }
    }
    document.getElementById("bar").style.position = "";
    boxes.sort((a, b) => a.top - b.top).forEach((box, index) => {
      for (let next = index + 1; boxes[next]?.top < box.bottom; next++) {
        const both = common(box, boxes[next]);
        if (both.right - both.left > 1.5 && both.bottom - both.top > 2) faults.push(`“${box.text}” overlaps “${boxes[next].text}”`);
      }
    });
    return faults;
  };
}

// Reading values by mouse, finger or keyboard, and keeping the focus while parts are drawn again.

const FINGER = 24; // pixels within which a tap finds a mark

// Beside the point (x, y) of the window; above it for a finger, which hides what is below.
function showTip([x, y], lines, above = false) {
  const tip = byId("tip"), { clientWidth, clientHeight } = document.documentElement;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tip;
  const left = x + width + 20 < clientWidth ? x + 16 : x - width - 16;
  const top = (above && y > height + 28) || y + height + 20 > clientHeight ? y - height - 24 : y + 16;
  tip.style.left = `${scrollX + clamp(left, 4, clientWidth - width - 4)}px`;
  tip.style.top = `${scrollY + Math.max(top, 4)}px`;
}

function hideTip() {
  for (const node of document.querySelectorAll("#tip, .cursor")) node.hidden = true;
  document.querySelector(".current")?.classList.remove("current");
}

const byFinger = (event) => event.pointerType === "touch";
const pointOf = (event) => [event.clientX, event.clientY];
const leaving = (event) => byFinger(event) || hideTip(); // a finger leaves as soon as it lifts
const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

function centreOf(node) {
  const { left, top, width, height } = node.getBoundingClientRect();
  return [left + width / 2, top + height / 2];
}

// What takes the focus has a `data-key`, which its successor has too.
const byKey = (key) => document.querySelector(`[data-key="${key}"]`);
let refocusing = false;

function keepingFocus(draw) {
  const key = document.activeElement?.dataset.key;
  draw();
  refocusing = true;
  if (key) byKey(key)?.focus({ preventScroll: true });
  refocusing = false;
}

const byTabKey = (event) => !refocusing && event.target.matches(":focus-visible");

// Gives a node the lines of its tip, and any unit that choosing it picks.
function mark(node, lines, unit) {
  node.classList.add("mark", ...(unit === undefined ? [] : ["pick"]));
  return Object.assign(node, { lines, unit });
}

const places = {}; // by key, the item that the keyboard has reached

// The attributes of a group of items, which is one stop for Tab, with the arrow keys inside.
function browsing(key, name, count, show, choose = () => {}) {
  const go = (index) => count() && show((places[key] = clamp(index, 0, count() - 1)));
  const keydown = (event) => {
    const now = places[key] ?? 0, page = Math.max(10, Math.round(count() / 10));
    const moves = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity, Enter: 0, " ": 0 };
    if (event.target !== event.currentTarget || hasModifier(event) || !(event.key in moves)) return;
    event.preventDefault();
    if (!moves[event.key]) choose(now);
    go(now + moves[event.key]);
  };
  const focus = (event) => byTabKey(event) && go(places[key] ?? 0);
  return { "data-key": key, tabindex: 0, role: "group", "aria-label": name, keydown, focus, blur: hideTip, pointerleave: leaving };
}

// The same for a group of marks, with pointing and tapping too.
function marked(key, name) {
  const marks = () => [...byKey(key).querySelectorAll(".mark")];
  const show = (index, event) => {
    const node = marks()[index];
    hideTip();
    if (!node) return;
    if (!event) {
      node.classList.add("current");
      node.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
    if (node.lines.length) showTip(event ? pointOf(event) : centreOf(node), node.lines, event && byFinger(event));
  };
  const choose = (index) => {
    const unit = marks()[index]?.unit;
    if (unit !== undefined) pickUnit(unit);
  };
  const under = (event) => {
    const all = marks(), hit = all.indexOf(event.target.closest(".mark"));
    if (hit >= 0 || !byFinger(event) || event.target.closest("button")) return hit;
    const gaps = all.map(centreOf).map(([x, y]) => Math.hypot(x - event.clientX, y - event.clientY));
    return gaps.indexOf(Math.min(FINGER, extent(gaps)[0]));
  };
  const click = (event) => {
    const index = under(event);
    if (index < 0) return;
    choose((places[key] = index));
    show(index, event);
  };
  const pointermove = (event) => byFinger(event) || show(under(event), event);
  return { ...browsing(key, name, () => marks().length, show, choose), click, pointermove };
}

addEventListener("pointerdown", hideTip, true);
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());

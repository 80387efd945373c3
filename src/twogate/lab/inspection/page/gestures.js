// Reading, zooming and picking in the tracks, by pointer and by keyboard.

const FEWEST_COLUMNS = 4;
const cursor = { column: 0, rows: {} }; // the last that was read; its row is by track

const keyOf = (track) => track.key ?? track.name;
const successor = (track) => tracks.find((other) => keyOf(other) === keyOf(track));

// A range of at least `least` among `all`, about the middle of the one that is asked for.
function within(first, end, least, all) {
  const count = Math.min(all, Math.max(Math.round(end - first), least));
  const start = clamp(Math.round((first + end - count) / 2), 0, all - count);
  return [start, start + count];
}

function zoomTo(first, end) {
  chosen.steps = within(first, end, FEWEST_COLUMNS, timesOf(chosen.example).length);
  hideTip();
  drawTracks();
}

// Zooming in is on steps alone, and zooming out on units too.
function zoomBy(factor, anchor = 0.5) {
  const [first, end] = chosen.steps, [top, bottom] = chosen.rows, all = timesOf(chosen.example).length;
  const centre = first + anchor * (end - first), count = (end - first) * factor;
  if (factor > 1) {
    const more = count >= all ? chosen.sublayer.units : Math.ceil(((factor - 1) * (bottom - top)) / 2);
    chosen.rows = within(top - more, bottom + more, 1, chosen.sublayer.units);
  }
  zoomTo(centre - anchor * count, centre + (1 - anchor) * count);
}

function panBy(share) {
  const [first, end] = chosen.steps, shift = Math.round(share * (end - first));
  zoomTo(first + shift, end + shift);
}

const zoomAll = () => zoomBy(timesOf(chosen.example).length + 1);

function cover(node, [left, right], [top, bottom] = [0, 1]) {
  node.hidden = false;
  const across = (share) => `calc(${share} * (100% - ${gutter}px))`;
  Object.assign(node.style, { left: `calc(${gutter}px + ${across(left)})`, width: across(right - left) });
  Object.assign(node.style, { top: `${100 * top}%`, bottom: `${100 * (1 - bottom)}%` });
}

// Shows the values at a column and a place among the track's rows; with no event, beside that cell.
function readAt(track, column, place, event) {
  const [first, end] = chosen.steps, rows = track.rows?.() ?? [0], row = rows[place];
  const across = [column, column + 1].map((edge) => (edge - first) / (end - first));
  const down = [place, place + 1].map((edge) => edge / rows.length);
  cursor.column = column;
  cursor.rows[track.hasUnits ? "units" : track.name] = row;
  for (const other of tracks.slice(0, -1)) cover(other.cursor, across);
  if (!event || byFinger(event)) cover(track.cursor, across, down);
  const point = event ? pointOf(event) : centreOf(track.cursor);
  showTip(point, [...stepTitle(column), ...(track.read?.(column, row) ?? [])], event && byFinger(event));
}

function gestures(track) {
  let start = null;
  const placeOf = (event) => {
    const box = track.canvas.getBoundingClientRect(), [first, end] = chosen.steps, width = box.width - gutter;
    const across = clamp((event.clientX - box.left - gutter) / width, 0, 1 - 1e-9);
    const down = clamp((event.clientY - box.top) / box.height, 0, 1 - 1e-9);
    const place = Math.floor(down * (track.rows?.().length ?? 1));
    return { across, down, width, place, column: first + Math.floor(across * (end - first)) };
  };
  const dragged = (now, event) => ({
    steps: Math.abs(now.across - start.across) * now.width > (byFinger(event) ? 16 : 6),
    rows: track.hasUnits && Math.abs(now.down - start.down) * track.height > 20,
  });
  const between = (now, key) => [start[key], now[key]].sort((a, b) => a - b);
  const stop = () => {
    start = null;
    track.brush.hidden = true;
  };
  return {
    pointerdown(event) {
      if (event.button) return;
      start = placeOf(event);
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      const now = placeOf(event);
      readAt(track, now.column, now.place, event);
      if (!start) return;
      const { steps, rows } = dragged(now, event);
      if (steps || rows) cover(track.brush, steps ? between(now, "across") : [0, 1], rows ? between(now, "down") : [0, 1]);
    },
    pointerup(event) {
      if (!start) return;
      const now = placeOf(event), { steps, rows } = dragged(now, event);
      const [first, last] = between(now, "column"), [top, bottom] = between(now, "place");
      stop();
      if (rows) chosen.rows = [chosen.rows[0] + top, chosen.rows[0] + bottom + 1];
      if (steps || rows) return zoomTo(...(steps ? [first, last + 1] : chosen.steps));
      track.pick?.(track.rows()[now.place]);
      readAt(successor(track), now.column, now.place, event);
    },
    pointercancel() {
      stop();
      hideTip();
    },
    pointerleave: leaving,
    // After a tap, the browser's stand-in for a click would move the focus, and so hide the tip.
    touchend: (event) => event.cancelable && event.preventDefault(),
    wheel(event) {
      if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
      event.preventDefault();
      zoomBy(event.deltaY > 0 ? 1.25 : 0.8, placeOf(event).across);
    },
  };
}

function keys(track) {
  const rows = () => track.rows?.() ?? [0];
  const column = () => clamp(cursor.column, chosen.steps[0], chosen.steps[1] - 1);
  const place = () => Math.max(0, rows().indexOf(cursor.rows[track.hasUnits ? "units" : track.name]));
  const move = (across, down) => {
    const [first, end] = chosen.steps, to = clamp(column() + across, 0, timesOf(chosen.example).length - 1);
    const beyond = to - clamp(to, first, end - 1);
    if (beyond) zoomTo(first + beyond, end + beyond);
    readAt(successor(track), to, clamp(place() + down, 0, rows().length - 1));
  };
  const keydown = (event) => {
    const [first, end] = chosen.steps, page = Math.ceil((end - first) / 10), anchor = (column() + 0.5 - first) / (end - first);
    const pick = () => track.pick?.(rows()[place()]), zoomIn = () => zoomBy(0.5, anchor);
    const actions = { Enter: pick, " ": pick, "+": zoomIn, "=": zoomIn, "-": () => zoomBy(2, anchor), 0: zoomAll };
    const moves = {
      ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1],
      PageUp: [-page, 0], PageDown: [page, 0], Home: [-Infinity, 0], End: [Infinity, 0],
    };
    if (hasModifier(event) || !(event.key in actions || event.key in moves)) return;
    event.preventDefault();
    actions[event.key]?.();
    move(...(moves[event.key] ?? [0, 0]));
  };
  const focus = (event) => byTabKey(event) && move(0, 0);
  return { "data-key": keyOf(track), tabindex: 0, role: "application", "aria-label": track.title, keydown, focus, blur: hideTip };
}

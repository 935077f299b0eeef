// The pointer, the keys and the buttons.

const DRAG_THRESHOLD = 4, PAN_STEP = 80, ZOOM_STEP = 1.3;

// Where each finger, or the mouse, is on the canvas; and the press that is a click unless it moves.
const pointers = new Map();
let press = null;

function onCanvas({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

const between = ([x1, y1], [x2, y2]) => Math.hypot(x1 - x2, y1 - y2);

function boxUnder({ target }) {
  const element = target.closest("[data-box]");
  return element && Number(element.dataset.box);
}

canvas.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  press = pointers.size ? null : { box: boxUnder(event) };
  pointers.set(event.pointerId, onCanvas(event));
  canvas.setPointerCapture(event.pointerId);
});

canvas.addEventListener("pointermove", (event) => {
  const from = pointers.get(event.pointerId), to = onCanvas(event);
  if (!from || (press && between(from, to) <= DRAG_THRESHOLD)) return;
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  if (other) zoom(between(to, other) / (between(from, other) || 1), other);
  else pan(to[0] - from[0], to[1] - from[1]);
  pointers.set(event.pointerId, to);
  press = null;
});

for (const type of ["pointerup", "pointercancel"]) {
  canvas.addEventListener(type, (event) => {
    if (press && type === "pointerup") select(press.box);
    pointers.delete(event.pointerId);
    press = null;
  });
}

// Far away there is no text, and a tooltip is the only way to tell the boxes apart.
const tooltip = add(canvas, "title");
canvas.addEventListener("pointerover", (event) => {
  const box = sheet().boxes[boxUnder(event)];
  tooltip.textContent = box ? `${box.title}\n${box.source}`.trim() : "";
});

canvas.addEventListener("dblclick", openComposite);

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), onCanvas(event));
}, { passive: false });

function goBack() {
  if (selected !== null) select(null);
  else if (opened.length) closeComposite();
  else {
    search.value = "";
    markMatches();
    describe();
  }
}

const up = () => pan(0, PAN_STEP), down = () => pan(0, -PAN_STEP), left = () => pan(PAN_STEP, 0), right = () => pan(-PAN_STEP, 0);
const zoomIn = () => zoom(ZOOM_STEP), zoomOut = () => zoom(1 / ZOOM_STEP);
const matchKey = ({ shiftKey }) => goToMatch(shiftKey);

const SEARCH_KEYS = { Enter: matchKey, Escape: () => search.blur() };
const PAGE_KEYS = {
  ArrowLeft: ({ shiftKey }) => (shiftKey ? left() : showStep(current - 1)),
  ArrowRight: ({ shiftKey }) => (shiftKey ? right() : showStep(current + 1)),
  ArrowUp: up, ArrowDown: down, w: up, a: left, s: down, d: right,
  "+": zoomIn, "=": zoomIn, "-": zoomOut, f: fit,
  n: () => goToChange(false), p: () => goToChange(true),
  "/": () => search.focus(), Enter: matchKey, o: openComposite, Escape: goBack,
};

// Enter presses a button that has the focus, and the arrows scroll the panel if that has it.
function isBrowsers({ target, key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return true;
  return key === "Enter" ? target.matches("button") : target === details && ["ArrowUp", "ArrowDown"].includes(key);
}

document.addEventListener("keydown", (event) => {
  const action = (event.target === search ? SEARCH_KEYS : PAGE_KEYS)[event.key];
  if (!action || isBrowsers(event)) return;
  event.preventDefault();
  action(event);
});

search.addEventListener("input", markMatches);
search.addEventListener("focus", () => search.select());
const BUTTONS = { fit, in: zoomIn, out: zoomOut, next: () => goToChange(false), back: closeComposite };
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);

document.title = `${data.title} - graphc`;
byId("title").textContent = data.title;
data.steps.forEach(({ name }, number) => add(byId("steps"), "button", {}, name).addEventListener("click", () => showStep(number)));
lastMiddle = middle();
showSheet(null);
showBeginning();
new ResizeObserver(keepOnResize).observe(canvas.parentElement);

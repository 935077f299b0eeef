// Draws the steps in #data. Whatever comes from the model reaches the page through textContent alone.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("canvas"), world = byId("world"), search = byId("search");
const SMALLEST_TEXT_SCALE = 0.3, LONG_EDGE = 600, DRAG_THRESHOLD = 4;

const camera = { x: 0, y: 0, scale: 1 };
let current = -1, selected = null, boxElements = [], edgeElements = [], matches = [], nextMatch = 0;
const step = () => data.steps[current];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Drawing

const centre = ([x, y, width, height]) => [x + width / 2, y + height / 2];
const rectangle = ([x, y, width, height]) => ({ x, y, width, height });

function drawEdge([tail, head, route]) {
  const from = step().boxes[tail].at, to = step().boxes[head].at;
  const [x1, y1, x2, y2] = [centre(from)[0], from[1] + from[3], centre(to)[0], to[1]], middle = (y1 + y2) / 2;
  const [first, ...rest] = route?.length ? route : [[x1, y1], [x1, middle], [x2, middle], [x2, y2]];
  const long = Math.abs(y2 - y1) > LONG_EDGE;
  return add(world, "path", { class: long ? "edge long" : "edge", d: `M${first}C${rest.join(" ")}` });
}

function drawBox(box, number) {
  const element = add(world, "g", { class: `box ${box.classes}`, "data-box": number });
  const [x, y] = centre(box.at), isEnd = element.matches(".input, .output");
  add(element, "rect", { ...rectangle(box.at), rx: isEnd ? 14 : 4 });
  add(element, "text", { x, y: y - 2 }, box.title);
  add(element, "text", { x, y: y + 11, class: "type" }, box.type);
  return element;
}

function drawGroup(group, number) {
  const first = step().boxes.findIndex((box) => box.group === number);
  add(world, "rect", { ...rectangle(group.at), rx: 8, class: "frame", "data-box": first });
}

// The camera

function look() {
  world.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  world.classList.toggle("far", camera.scale < SMALLEST_TEXT_SCALE);
}

function onScreen([x, y]) {
  return [x * camera.scale + camera.x, y * camera.scale + camera.y];
}

function pin([x, y], [screenX, screenY] = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
  camera.x = screenX - x * camera.scale;
  camera.y = screenY - y * camera.scale;
  look();
}

function bounds() {
  const { x, y, width, height } = world.getBBox();
  return [x, y, width, height];
}

function fit() {
  const all = bounds();
  camera.scale = Math.min(1, canvas.clientWidth / (all[2] + 40), canvas.clientHeight / (all[3] + 40));
  pin(centre(all));
}

function showBeginning() {
  fit();
  if (camera.scale > 0.6) return;
  camera.scale = 0.9;
  pin(centre(step().boxes.reduce((a, b) => (b.at[1] < a.at[1] ? b : a)).at), [canvas.clientWidth / 2, 40]);
}

// Steps, and the panel

// The number that a box of the current step has in another, or null if a pass between them took it away.
function follow(number, target) {
  for (let at = current; at > target && number !== null; at--) number = data.steps[at].boxes[number].previous;
  for (let at = current + 1; at <= target && number !== null; at++) {
    const found = data.steps[at].boxes.findIndex((box) => box.previous === number);
    number = found < 0 ? null : found;
  }
  return number;
}

// The box nearest the middle of the screen that the other step has too, and where it is now.
function landmark(target) {
  const places = step().boxes.map((box, number) => ({ number, screen: onScreen(centre(box.at)) }));
  const distance = ({ screen: [x, y] }) => Math.hypot(x - canvas.clientWidth / 2, y - canvas.clientHeight / 2);
  for (const { number, screen } of places.sort((a, b) => distance(a) - distance(b))) {
    const followed = follow(number, target);
    if (followed !== null) return { number: followed, screen };
  }
  return null;
}

function showStep(target) {
  if (target === current || !data.steps[target]) return;
  const kept = current < 0 ? null : landmark(target), stillSelected = selected === null ? null : follow(selected, target);
  current = target;
  world.replaceChildren();
  step().groups.forEach(drawGroup);
  edgeElements = step().edges.map(drawEdge);
  boxElements = step().boxes.map(drawBox);
  [...byId("steps").children].forEach((button, number) => button.setAttribute("aria-current", number === current));
  if (kept) pin(centre(step().boxes[kept.number].at), kept.screen);
  else showBeginning();
  select(stillSelected);
  markMatches();
}

function section(heading, text, className = "") {
  if (!text) return;
  add(byId("details"), "h2", {}, heading);
  add(byId("details"), "pre", { class: className }, text);
}

function select(number) {
  selected = number;
  boxElements.forEach((element, other) => element.classList.toggle("selected", other === number));
  step().edges.forEach(([tail, head], at) => edgeElements[at].classList.toggle("lit", tail === number || head === number));
  byId("details").replaceChildren();
  if (number === null) return describeStep();
  const box = step().boxes[number];
  section("Node", box.text);
  section("Source", box.source);
  section("Fused group", step().groups[box.group]?.text, "wide");
  section("Kernel, compiled alone", data.kernels[box.kernel], "wide");
}

function describeStep() {
  const count = (selector) => world.querySelectorAll(selector).length, { name, rules, removed, groups } = step();
  section(name, `${count(".box.op")} ops, ${groups.length} fused groups`);
  if (current > 0) section("Changes", `${count(".added")} added, ${count(".altered")} altered, ${removed.length} removed`);
  section("Firings", Object.entries(rules).map(([rule, times]) => `${rule} ${times}`).join("\n"));
  section("Removed", removed.join("\n"), "wide");
}

// Search

function markMatches() {
  const wanted = search.value.trim().toLowerCase();
  const holds = (box) => wanted !== "" && [box.title, box.text, box.source].join("\n").toLowerCase().includes(wanted);
  matches = step().boxes.flatMap((box, number) => (boxElements[number].classList.toggle("match", holds(box)) ? number : []));
  nextMatch = 0;
  byId("matches").textContent = wanted && `${matches.length} found`;
}

function goToNextMatch() {
  if (!matches.length) return;
  select(matches[nextMatch]);
  byId("matches").textContent = `${nextMatch + 1} of ${matches.length}`;
  nextMatch = (nextMatch + 1) % matches.length;
  camera.scale = Math.max(camera.scale, 0.9);
  pin(centre(step().boxes[selected].at));
}

// Events

let drag = null;

canvas.addEventListener("pointerdown", (event) => {
  const box = event.target.closest("[data-box]");
  drag = { x: event.clientX, y: event.clientY, from: { ...camera }, moved: false, box: box && Number(box.dataset.box) };
  canvas.setPointerCapture(event.pointerId);
});

canvas.addEventListener("pointermove", (event) => {
  if (!drag) return;
  const dx = event.clientX - drag.x, dy = event.clientY - drag.y;
  drag.moved ||= Math.hypot(dx, dy) > DRAG_THRESHOLD;
  if (drag.moved) pin([0, 0], [drag.from.x + dx, drag.from.y + dy]);
});

canvas.addEventListener("pointerup", () => {
  if (drag && !drag.moved) select(drag.box);
  drag = null;
});

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect(), screen = [event.clientX - left, event.clientY - top];
  const under = [(screen[0] - camera.x) / camera.scale, (screen[1] - camera.y) / camera.scale];
  camera.scale = Math.min(4, Math.max(0.002, camera.scale * Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002))));
  pin(under, screen);
}, { passive: false });

document.addEventListener("keydown", (event) => {
  if (event.target === search) {
    if (event.key === "Enter") goToNextMatch();
  } else if (event.key === "ArrowLeft") showStep(current - 1);
  else if (event.key === "ArrowRight") showStep(current + 1);
  else if (event.key === "/") {
    event.preventDefault();
    search.focus();
  }
});

search.addEventListener("input", markMatches);
byId("fit").addEventListener("click", fit);

document.title = `${data.title} - graphc`;
byId("title").textContent = data.title;
data.steps.forEach(({ name }, number) => add(byId("steps"), "button", {}, name).addEventListener("click", () => showStep(number)));
showStep(data.steps.length - 1);

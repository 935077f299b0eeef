// What is shown, and the ways to change that. Whatever comes from the model reaches the page through textContent alone.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("canvas"), world = byId("world"), search = byId("search");

let current = data.steps.length - 1, selected = null, matches = [];
// The composites that are open, outermost first, each with the view to go back to.
const opened = [];
const sheet = () => opened.at(-1)?.definition ?? data.steps[current];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function showSheet(selection) {
  draw();
  [...byId("steps").children].forEach((button, number) => button.setAttribute("aria-current", number === current));
  byId("steps").children[current].scrollIntoView({ block: "nearest", inline: "nearest" });
  byId("back").hidden = !opened.length;
  byId("back").textContent = `← Inside ${opened.map(({ definition }) => definition.name).join(" › ")}`;
  byId("next").disabled = !changedBoxes().length;
  select(selection);
  markMatches();
}

function select(number) {
  selected = number;
  highlight();
  describe();
}

function goTo(number) {
  select(number);
  approach(sheet().boxes[number].at);
}

// The one of `numbers` that comes after the selection, or before it, going round at the ends.
function neighbour(numbers, backwards) {
  if (backwards) return numbers.findLast((number) => number < (selected ?? Infinity)) ?? numbers.at(-1);
  return numbers.find((number) => number > (selected ?? -1)) ?? numbers[0];
}

// Steps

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
  const places = sheet().boxes.map((box, number) => ({ number, screen: onScreen(centre(box.at)) }));
  const [middleX, middleY] = middle(), distance = ({ screen: [x, y] }) => Math.hypot(x - middleX, y - middleY);
  for (const { number, screen } of places.sort((a, b) => distance(a) - distance(b))) {
    const followed = follow(number, target);
    if (followed !== null) return { number: followed, screen };
  }
  return null;
}

function showStep(target) {
  if (!data.steps[target]) return;
  while (opened.length) closeComposite();
  const kept = landmark(target), stillSelected = target === current || selected === null ? null : follow(selected, target);
  current = target;
  showSheet(stillSelected);
  if (camera.fit) camera.fit();
  else if (kept) pin(centre(sheet().boxes[kept.number].at), kept.screen);
  else showBeginning();
}

// A new fused group is one change, however many boxes it has.
function changedBoxes() {
  const { boxes, frames } = sheet();
  return boxes.flatMap(({ mark, frame }, number) => (mark && (mark !== "grouped" || frames[frame].box === number) ? number : []));
}

function goToChange(backwards) {
  const changed = changedBoxes();
  if (changed.length) goTo(neighbour(changed, backwards));
}

// Composites

function openComposite() {
  const definition = data.definitions[sheet().boxes[selected]?.definition];
  if (!definition) return;
  opened.push({ definition, box: selected, camera: { ...camera } });
  showSheet(null);
  showBeginning();
}

function closeComposite() {
  const outer = opened.pop();
  showSheet(outer.box);
  Object.assign(camera, outer.camera);
  look();
}

// Search

function holds(box, wanted) {
  if (box.role === "heading") return false;
  const inside = data.definitions[box.definition]?.boxes.filter(({ role }) => role === "op") ?? [];
  const texts = [box.title, box.text, box.source, ...box.composites];
  return texts.some((text) => text.toLowerCase().includes(wanted)) || inside.some((piece) => holds(piece, wanted));
}

function markMatches() {
  const wanted = search.value.trim().toLowerCase();
  matches = sheet().boxes.flatMap((box, number) => (wanted && holds(box, wanted) ? number : []));
  byId("matches").textContent = wanted && `${matches.length} found`;
  highlight();
}

function goToMatch(backwards) {
  if (!matches.length) return;
  goTo(neighbour(matches, backwards));
  byId("matches").textContent = `${matches.indexOf(selected) + 1} of ${matches.length}`;
}

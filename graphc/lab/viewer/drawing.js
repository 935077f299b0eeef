// Draws the current sheet.

const LONG_EDGE = 600;

let boxElements = [], edgeElements = [];

const rectangle = ([x, y, width, height], inset = 0) => (
  { x: x + inset, y: y + inset, width: width - 2 * inset, height: height - 2 * inset }
);

function draw() {
  world.replaceChildren();
  const newGroups = new Set(sheet().boxes.filter(({ mark }) => mark === "grouped").map(({ frame }) => frame));
  sheet().frames.forEach((frame, number) => drawFrame(frame, newGroups.has(number)));
  edgeElements = sheet().edges.map(drawEdge);
  boxElements = sheet().boxes.map(drawBox);
}

function drawFrame({ fused, box, parts }, isNew) {
  const kind = !fused ? "body" : isNew ? "fused grouped" : "fused";
  for (const part of parts) add(world, "rect", { ...rectangle(part), rx: 8, class: `frame ${kind}`, "data-box": box });
}

function drawEdge([tail, head, route]) {
  const from = sheet().boxes[tail].at, to = sheet().boxes[head].at;
  const [x1, y1, x2, y2] = [centre(from)[0], from[1] + from[3], centre(to)[0], to[1]], halfway = (y1 + y2) / 2;
  const [first, ...rest] = route.length ? route : [[x1, y1], [x1, halfway], [x2, halfway], [x2, y2]];
  const long = Math.hypot(x2 - x1, y2 - y1) > LONG_EDGE;
  return add(world, "path", { class: long ? "edge long" : "edge", d: `M${first}C${rest.join(" ")}` });
}

function drawBox(box, number) {
  const isHeading = box.role === "heading", isComposite = "definition" in box;
  const classes = ["box", box.role, box.traits, box.mark ?? "", isComposite ? "composite" : ""];
  const element = add(world, "g", { class: classes.join(" "), "data-box": isHeading ? sheet().frames[box.frame].box : number });
  const [x, y] = centre(box.at);
  add(element, "rect", { ...rectangle(box.at), rx: ["input", "output"].includes(box.role) ? 14 : 4 });
  if (isComposite) add(element, "rect", { ...rectangle(box.at, 3), rx: 2 });
  add(element, "text", { x, y: isHeading ? y + 4 : y - 2 }, box.title);
  add(element, "text", { x, y: y + 11, class: "type" }, box.type);
  return element;
}

function highlight() {
  const found = new Set(matches);
  boxElements.forEach((element, number) => {
    element.classList.toggle("selected", number === selected);
    element.classList.toggle("match", found.has(number));
  });
  sheet().edges.forEach(([tail, head], at) => edgeElements[at].classList.toggle("lit", tail === selected || head === selected));
}

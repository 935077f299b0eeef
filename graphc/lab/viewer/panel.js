// The panel beside the drawing: the selected box, or else the whole sheet.

const details = byId("details");
const MARKS = {
  added: "This pass added it.",
  copied: "This pass copied it, so that each reader computes it for itself.",
  altered: "This pass gave it other operands, another format or other attributes.",
  grouped: "This pass put it in a fused group.",
};
const KEYS = `← →           the step before, and after
↑ ↓, w a s d  pan
+ - f         zoom in, zoom out, fit
n p           the next change, the one before
/ Enter       search, the next match
o             open a composite
Escape        leave the search, deselect, go back`;

function section(heading, text, className = "") {
  if (!text) return;
  add(details, "h2", {}, heading);
  add(details, "pre", { class: className }, text);
}

// Each entry is a text, what a click on it does, and perhaps a remark to go below it.
function links(heading, entries) {
  if (entries.length) add(details, "h2", {}, heading);
  for (const [text, action, remark] of entries) {
    const link = add(details, "button", { class: "link" }, text);
    link.addEventListener("click", action);
    if (remark) add(link, "span", {}, remark);
  }
}

const linkTo = (number) => [`${sheet().boxes[number].title}  ${sheet().boxes[number].type}`, () => goTo(number)];
const showsKernels = () => sheet() === data.steps.at(-1);
const opOf = ({ title }) => title.split("(")[0];

function describe() {
  details.replaceChildren();
  if (selected === null) describeSheet();
  else describeBox(sheet().boxes[selected]);
  details.scrollTo(0, 0);
}

function describeSheet() {
  const { name, size, changes = [], rules = {}, removed = [], removedScalars = {} } = sheet();
  section(opened.length ? `The definition of ${name}` : name, size);
  section("Changes", changes.join("\n"));
  section("Firings", Object.entries(rules).map(([rule, times]) => `${rule} ${times}`).join("\n"));
  links("Removed", removed.map((number) => [data.steps[current - 1].boxes[number].text, () => {
    showStep(current - 1);
    goTo(number);
  }]));
  section("Removed scalars", Object.entries(removedScalars).map(([text, times]) => `${times} × ${text}`).join("\n"));
  if (opened.length) listLines(sheet().boxes.map((box, number) => ({ box, action: () => goTo(number) })));
  if (showsKernels()) listKernels();
  section("Keys", KEYS, "wide");
}

function listKernels() {
  if (!data.kernels) return section("Kernels", `The back end ${data.backend} lists none for this graph.`);
  if (!data.kernels.length) return section("Kernels", "None runs.");
  links("Kernels, in order", data.kernels.map((kernel) => [workOf(kernel), () => goToKernel(kernel), scheduleOf(kernel)]));
}

function workOf({ boxes, purpose }) {
  const ops = boxes.map((number) => opOf(sheet().boxes[number])).join(", ") || "an output";
  return purpose ? `${purpose} for ${ops}` : ops;
}

const scheduleOf = ({ schedule, parallel }) => `${schedule || "fixed loops"} (${parallel ? "may use threads" : "runs on one thread"})`;

function goToKernel(kernel) {
  if (kernel.boxes.length) return goTo(kernel.boxes[0]);
  details.replaceChildren();
  showSchedules([kernel]);
  showLoops([kernel]);
  details.scrollTo(0, 0);
}

function kernelSections(heading, kernels, textOf, className) {
  kernels.forEach((kernel, at) => {
    const words = [heading, kernels.length > 1 && `kernel ${at + 1} of ${kernels.length}`, kernel.purpose];
    section(words.filter(Boolean).join(", "), textOf(kernel), className);
  });
}

const showSchedules = (kernels) => kernelSections("Schedule", kernels, scheduleOf);
const showLoops = (kernels) => kernelSections("Loops", kernels, ({ loops }) => data.loops[loops], "wide");

// The source lines of some boxes, each with its ops. A click does what goes with the first of those.
function listLines(entries) {
  const lines = new Map();
  for (const { box, action } of entries.filter(({ box }) => box.role === "op")) {
    if (!lines.has(box.source)) lines.set(box.source, { titles: [], action });
    lines.get(box.source).titles.push(opOf(box));
  }
  links("Inside", [...lines].map(([source, { titles, action }]) => [titles.join(", "), action, source]));
}

function describeBox(box) {
  const { boxes, frames, edges } = sheet();
  section("Node", box.text);
  section("Source", box.source);
  section("A piece of", box.composites.join(" › "));
  section("Change", MARKS[box.mark]);
  if ("definition" in box) {
    links("Composite", [["Open its definition (o)", openComposite]]);
    listLines(data.definitions[box.definition].boxes.map((piece, number) => ({ box: piece, action() {
      openComposite();
      goTo(number);
    } })));
  }
  const isInside = (frame) => frame !== null && ((!frames[frame].fused && frames[frame].box === selected) || isInside(frames[frame].parent));
  listLines(boxes.flatMap((other, number) => (isInside(other.frame) ? { box: other, action: () => goTo(number) } : [])));
  const kernels = showsKernels() && box.role === "op" ? data.kernels?.filter((kernel) => kernel.boxes.includes(selected)) : null;
  if (kernels?.length === 0) section("Kernel", withoutKernel(boxes.some((other) => isInside(other.frame))));
  showSchedules(kernels ?? []);
  links("Reads", edges.filter(([, head]) => head === selected).map(([tail]) => linkTo(tail)));
  links("Read by", edges.filter(([tail]) => tail === selected).map(([, head]) => linkTo(head)));
  section("Fused group", frames[box.frame]?.text, "wide");
  showLoops(kernels ?? []);
}

function withoutKernel(hasBody) {
  if (hasBody) return "None of its own: the ops inside it have theirs.";
  return "None of its own: its value is read where it lies, is known before the call, or comes from another op's kernel.";
}

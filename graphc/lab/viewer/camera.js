// Which part of the drawing is on the screen.

const SMALLEST_TEXT_SCALE = 0.35, READABLE_SCALE = 0.6, NEAR_SCALE = 0.9, LEAST_SCALE = 0.002, GREATEST_SCALE = 4;
const MARGIN = 16, TOOLS_HEIGHT = 28;

// Until the reader moves it, `fit` is the function that has placed it, and does so again for a new size or step.
const camera = { x: 0, y: 0, scale: 1, fit: null };

const centre = ([x, y, width, height]) => [x + width / 2, y + height / 2];
const middle = () => [canvas.clientWidth / 2, canvas.clientHeight / 2];
const onScreen = ([x, y]) => [x * camera.scale + camera.x, y * camera.scale + camera.y];
const inWorld = ([x, y]) => [(x - camera.x) / camera.scale, (y - camera.y) / camera.scale];

function look() {
  world.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  world.classList.toggle("far", camera.scale < SMALLEST_TEXT_SCALE);
}

function pin([x, y], [screenX, screenY] = middle()) {
  Object.assign(camera, { x: screenX - x * camera.scale, y: screenY - y * camera.scale, fit: null });
  look();
}

function pan(dx, dy) {
  pin([0, 0], [camera.x + dx, camera.y + dy]);
}

function zoom(factor, screen = middle()) {
  const under = inWorld(screen);
  camera.scale = Math.min(GREATEST_SCALE, Math.max(LEAST_SCALE, camera.scale * factor));
  pin(under, screen);
}

function approach(at) {
  camera.scale = Math.max(camera.scale, NEAR_SCALE);
  pin(centre(at));
}

function fit() {
  const { x, y, width, height } = world.getBBox();
  const [across, down] = [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN - TOOLS_HEIGHT];
  camera.scale = Math.max(LEAST_SCALE, Math.min(1, across / (width || 1), down / (height || 1)));
  pin(centre([x, y, width, height]), [MARGIN + across / 2, MARGIN + down / 2]);
  camera.fit = fit;
}

// The whole if it can be read, and otherwise the first op.
function showBeginning() {
  fit();
  camera.fit = showBeginning;
  const first = sheet().boxes.find((box) => box.role === "op");
  if (camera.scale > READABLE_SCALE || !first) return;
  camera.scale = NEAR_SCALE;
  pin(centre(first.at), [canvas.clientWidth / 2, Math.min(120, canvas.clientHeight / 2)]);
}

let lastMiddle = middle();

function keepOnResize() {
  if (camera.fit) camera.fit();
  else pin(inWorld(lastMiddle));
  lastMiddle = middle();
}

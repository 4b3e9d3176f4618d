// The rollout's controls: play and pause, the scrubber, and orbiting by pointer or arrow keys.
const [canvas, button, scrubber, clock] = ["view", "play", "scrubber", "clock"].map((id) => document.getElementById(id));
const scene = JSON.parse(document.getElementById("scene").textContent);
const stage = new Stage(scene);
const camera = { azimuth: -0.4, elevation: 0.45 };
const HOLD = 1; // seconds that the outcome stays up before the loop restarts
const MAX_WIDTH = 1600; // pixels, since the processor fills every one
let raster, playing, time = 0, previous, stale = true, visible = true;

function play(on) {
  playing = on;
  button.textContent = on ? "Pause" : "Play";
}

function orbit(right, down) {
  camera.azimuth -= right;
  camera.elevation = Math.min(1.55, Math.max(0.05, camera.elevation + down));
  stale = true;
}

function draw(frame) {
  // Twice the pixels shown, which the browser averages into smooth edges.
  const width = Math.min(2 * canvas.clientWidth, MAX_WIDTH);
  const height = Math.round((width * canvas.clientHeight) / canvas.clientWidth);
  if (!height) return;
  if (raster?.image.width !== width) {
    raster = new Raster(width, height);
    Object.assign(canvas, { width, height });
  }
  stage.draw(raster, frame, camera);
  canvas.getContext("2d").putImageData(raster.image, 0, 0);
  clock.textContent = `${(frame * scene.period).toFixed(1)} / ${((scene.frames - 1) * scene.period).toFixed(1)} s`;
  stale = false;
}

function tick(now) {
  if (playing) {
    time = (time + (now - (previous ?? now)) / 1000) % (scene.frames * scene.period + HOLD);
    const frame = Math.min(Math.floor(time / scene.period), scene.frames - 1);
    stale ||= frame !== scrubber.valueAsNumber;
    scrubber.value = frame;
  }
  previous = now;
  if (stale && (visible || !raster)) draw(scrubber.valueAsNumber); // the first frame is drawn unseen, for printing
  requestAnimationFrame(tick);
}

button.onclick = () => play(!playing);
scrubber.oninput = () => {
  play(false);
  time = scrubber.valueAsNumber * scene.period;
  stale = true;
};
canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = (event) => {
  if (canvas.hasPointerCapture(event.pointerId)) orbit(event.movementX / 150, event.movementY / 150);
};
canvas.onkeydown = (event) => {
  const turn = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
  if (!turn) return;
  event.preventDefault();
  orbit(...turn);
};
new ResizeObserver(() => (stale = true)).observe(canvas);
new IntersectionObserver((entries) => (visible = entries.at(-1).isIntersecting)).observe(canvas);
play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
requestAnimationFrame(tick);

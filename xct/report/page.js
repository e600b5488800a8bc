"use strict";
// The slice viewer. slices.py describes the volumes; `at` is a voxel of the run's own grid, however coarse a copy is.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const figure = (value) => String(Number(value.toPrecision(3)));

const { shape, spacing, origin, layers } = JSON.parse(one("#volumes").textContent);
const at = shape.map((side) => side >> 1);
const size = shape.map((side, axis) => side * spacing[axis]);
let layer = layers[0];

// Volumes of attenuation share the result's window, so that switching between them compares like with like.
const owner = () => (layer.isMap ? layer : layers[0]);
const ends = () => (owner().ends ??= [...owner().window]);
const index = (axis) => Math.floor(((at[axis] + 0.5) * layer.shape[axis]) / shape[axis]);

function reach() {
  const { table, window: [black, white] } = owner();
  const span = white - black;
  return [clamp(table[0], black - span, black), clamp(table[255], white, white + 3 * span)];
}

async function decode({ sheets, shape }) {
  const levels = new Uint8Array(shape[0] * shape[1] * shape[2]);
  const canvas = document.createElement("canvas");
  const context = canvas.getContext("2d", { willReadFrequently: true });
  let filled = 0;
  for (const sheet of sheets) {
    const image = new Image();
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src: sheet }));
    [canvas.width, canvas.height] = [image.width, image.height];
    context.drawImage(image, 0, 0);
    const { data } = context.getImageData(0, 0, image.width, image.height);
    for (let k = 0; k < data.length; k += 4) levels[filled++] = data[k];
  }
  return levels;
}

function drawSlice({ axis, right, up, canvas }, greys) {
  const { levels, strides } = layer;
  const [width, height] = [layer.shape[right], layer.shape[up]];
  const image = new ImageData(width, height);
  for (let row = 0, k = 0; row < height; row++) {
    let voxel = index(axis) * strides[axis] + (height - 1 - row) * strides[up];
    for (let col = 0; col < width; col++, k += 4, voxel += strides[right]) {
      image.data[k] = image.data[k + 1] = image.data[k + 2] = greys[levels[voxel]];
      image.data[k + 3] = 255;
    }
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
}

function draw() {
  const [black, white] = ends();
  const [low, high] = reach();
  const greys = Uint8ClampedArray.from(layer.table, (value) => (255 * (value - black)) / (white - black));
  for (const pane of panes) {
    const { axis, right, up, slider, place, cross } = pane;
    drawSlice(pane, greys);
    const decimals = clamp(1 - Math.floor(Math.log10(spacing[axis])), 0, 9);
    slider.value = at[axis];
    slider.ariaValueText = place.textContent = `${at[axis]} · ${(origin[axis] + at[axis] * spacing[axis]).toFixed(decimals)} mm`;
    cross.style.left = `${(100 * (at[right] + 0.5)) / shape[right]}%`;
    cross.style.bottom = `${(100 * (at[up] + 0.5)) / shape[up]}%`;
  }
  const unit = layer.isMap ? "" : "/mm";
  controls.forEach(({ slider, box, label }, end) => {
    slider.value = (slider.max * (ends()[end] - low)) / (high - low);
    slider.ariaValueText = `${figure(ends()[end])} ${unit}`;
    if (box.valueAsNumber !== ends()[end]) box.value = figure(ends()[end]);
    label.textContent = unit;
  });
  const level = layer.levels[at.reduce((sum, _, axis) => sum + index(axis) * layer.strides[axis], 0)];
  one("#probe").textContent = `At the ring: about ${figure(layer.table[level])} ${unit}`;
}

async function show(chosen) {
  chosen.levels = await (chosen.decoding ??= decode(chosen));
  if (chosen !== layers[one("[name=layer]:checked").value]) return;
  layer = chosen;
  const coarser = layer.shape.some((side, axis) => side < shape[axis]) ? `, averaged to ${layer.shape.join("×")}` : "";
  const copy = `${layer.lossy ? "a JPEG" : "an 8-bit"} copy${coarser}`;
  one("#copy").textContent = `This is ${copy}; measure in the full volume.`;
  Object.assign(one("#viewer"), { hidden: false }).dataset.showing = layer.name;
  draw();
}

function move(axis, to) {
  at[axis] = clamp(Math.floor(to), 0, shape[axis] - 1);
}

function makePane(element) {
  const axis = Number(element.dataset.axis);
  const [right, up] = [0, 1, 2].filter((other) => other !== axis);
  const [picture, slider, button] = [".picture", "input", "button"].map((selector) => one(selector, element));
  picture.style.setProperty("--width", size[right]);
  picture.style.setProperty("--height", size[up]);
  slider.disabled = shape[axis] === 1;
  slider.oninput = () => {
    move(axis, slider.valueAsNumber);
    draw();
  };
  picture.onmousedown = picture.onmousemove = (event) => {
    if (event.type === "mousemove" ? event.buttons !== 1 : event.button !== 0) return;
    event.preventDefault();
    slider.focus({ preventScroll: true });
    const box = picture.getBoundingClientRect();
    move(right, (shape[right] * (event.clientX - box.left)) / box.width);
    move(up, (shape[up] * (box.bottom - event.clientY)) / box.height);
    draw();
  };
  // The wheel scrolls the page until a slice is chosen.
  picture.onwheel = (event) => {
    if (document.activeElement !== slider || event.ctrlKey) return;
    event.preventDefault();
    move(axis, at[axis] - Math.sign(event.deltaY));
    draw();
  };
  button.onclick = () => {
    button.ariaPressed = element.classList.toggle("large");
    element.scrollIntoView({ block: "nearest" });
  };
  const [canvas, cross, place] = ["canvas", ".cross", "figcaption span"].map((selector) => one(selector, element));
  return { element, axis, right, up, slider, canvas, cross, place, thinnest: Math.min(shape[right], shape[up]) };
}

const candidates = all(".pane").map(makePane);
const enough = Math.min(4, Math.max(...candidates.map((pane) => pane.thinnest)));
const panes = candidates.filter((pane) => !(pane.element.hidden = pane.thinnest < enough));
one("button", panes[0].element).hidden = panes.length === 1;
one(".panes").style.setProperty("--wide", Math.max(...panes.map((pane) => size[pane.right])));
one(".panes").style.setProperty("--high", Math.max(...panes.map((pane) => size[pane.up])));

const controls = all(".end").map((element, end) => {
  const [slider, box] = all("input", element);
  slider.oninput = () => {
    const [low, high] = reach();
    ends()[end] = low + ((high - low) * slider.value) / slider.max;
    draw();
  };
  box.onchange = () => {
    if (Number.isFinite(box.valueAsNumber)) ends()[end] = box.valueAsNumber;
    draw();
  };
  return { slider, box, label: one(".unit", element) };
});
one("#reset").onclick = () => {
  delete owner().ends;
  draw();
};
for (const choice of all("[name=layer]")) choice.onchange = () => show(layers[choice.value]);
for (const choice of all("[name=view]")) {
  choice.onchange = () => all(".frame").forEach((frame, k) => (frame.hidden = k !== Number(choice.value)));
}
show(layer);

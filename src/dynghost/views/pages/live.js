const STATUS = {
  waiting: "Waiting for buckets.", running: "Running", ended: "The run has ended.", failed: "The run failed.",
  lost: "Connection lost.",
};
const pictures = Object.fromEntries([...document.querySelectorAll(".picture")].map((f) => [f.id, new Picture(f, colours)]));
const socket = new WebSocket(`ws://${location.host}/frames`);
const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
// `adjusted` is true if a control was moved since the last request, whose answer doesn't know of it.
let paused = false, adjusted = false, latest = null, points = [], told = null, panels = null;

// One frame is asked for at a time, so a slow browser misses frames and holds nothing up.
function ask() {
  adjusted = false;
  send({ next: true });
}
socket.binaryType = "arraybuffer";
socket.onopen = ask;
// An answer is the state as text, a few times a second, and then always the pictures.
socket.onmessage = ({ data }) => {
  if (typeof data === "string") {
    latest = JSON.parse(data);
    showStatus(latest.status);
    showMessages(latest);
    if (!adjusted) showControls(latest.controls);
    if (!paused) showFigures(latest);
    return;
  }
  if (data.byteLength) panels = data;
  if (paused) setTimeout(ask, 300);
  else requestAnimationFrame(() => {
    ask();
    if (data.byteLength && !paused) showPictures(data);
  });
};
socket.onclose = () => {
  if (!["ended", "failed"].includes(latest?.status)) showStatus("lost");
  $("rate").textContent = "–";
  for (const control of $("controls")?.elements ?? []) control.disabled = true;
};

function showStatus(status) {
  setText($("status"), STATUS[status]);
  $("status").className = `tag ${status}`;
}

function showMessages({ failure, warnings, repairs }) {
  const messages = [...(failure ? [["", failure]] : []), ...warnings.map((text) => ["", `Warning: ${text}`])];
  if (!messages.length) messages.push(["none", "No warnings."]);
  messages.push(...repairs.map((text) => ["repair", `Mended: ${text}`]));
  if (told === (told = JSON.stringify(messages))) return;  // Or they could not be selected and copied.
  $("messages").replaceChildren(...messages.map(([className, textContent]) => Object.assign(document.createElement("p"), { className, textContent })));
}

// Undoes `_message` in display.py.
function showPictures(message) {
  let start = 4 + new DataView(message).getUint32(0, true);
  const heading = JSON.parse(new TextDecoder().decode(new Uint8Array(message, 4, start - 4)));
  for (const [name, panel] of Object.entries(heading)) {
    const [layers, height, width] = panel.shape, codes = new Uint8Array(message, start, layers * height * width);
    start += codes.length;
    pictures[name]?.show({ ...panel, layers, height, width, codes }, 0, false);
  }
  const { width, height } = pictures.picture.video;
  document.documentElement.style.setProperty("--ratio", Math.max(1 / 8, Math.min(8, width / height)));
  $("snapshot").disabled &&= false;
}

function showFigures(state) {
  for (const [name, value] of Object.entries(state.numbers)) setText($(name), value);
  if (socket.readyState === WebSocket.CLOSED) $("rate").textContent = "–";
  setText($("shown"), `: ${state.patterns}`);
  setText($("notice"), state.notice || (state.warnings.length ? "Doubt this picture: see the warning" : ""));
  setText($("mended"), state.mended.length ? `Mended: ${state.mended.join(", ").replaceAll("_", " ")}` : "");
  points = state.history;
  drawCharts();
}

function drawCharts() {
  const first = points[0]?.[0] ?? 0, x = [first, Math.max(first + 10, points.at(-1)?.[0] ?? 0)];
  const column = (k) => [{ high: points.map((point) => point[k]), at: (i) => points[i]?.[0] }];
  const best = Math.max(...column(1)[0].high);
  const spans = [];  // Of mended frames.
  points.forEach(([time, , , mended], i) => {
    if (mended && points[i - 1]?.[3]) spans.at(-1)[1] = time;
    else if (mended) spans.push([time, time]);
  });
  chart($("sharpnesses"), { series: column(1), spans, x, xLabel: "Time, s", yLabel: "Cycles across", guide: best > 0 ? best : null });
  chart($("levels"), { series: column(2), spans, x, xLabel: "Time, s", yLabel: "Mean bucket" });
}
window.onresize = drawCharts;
drawCharts();

$("pause").onclick = () => {
  paused = !paused;
  $("pause").textContent = paused ? "Resume" : "Pause";
  if (!paused && latest) showFigures(latest);
  if (!paused && panels) showPictures(panels);
};

// All panels show the same part: `centre` is its middle, as shares of the width and the height.
let centre = [0.5, 0.5];
function zoom() {
  const factor = Number($("zoom").value), half = 0.5 / factor;
  centre = centre.map((share) => Math.max(half, Math.min(1 - half, share)));
  const [left, top] = centre.map((share) => share - half);
  for (const { canvas } of Object.values(pictures)) canvas.style.transform = `scale(${factor}) translate(${-100 * left}%, ${-100 * top}%)`;
  document.body.classList.toggle("zoomed", factor > 1);
  return [left, top, 1 / factor];
}
$("zoom").oninput = zoom;
for (const { view } of Object.values(pictures)) {
  view.onpointerdown = (down) => {
    const from = centre, scale = Number($("zoom").value);
    view.setPointerCapture(down.pointerId);
    view.onpointermove = ({ clientX, clientY }) => {
      centre = [from[0] - (clientX - down.clientX) / view.clientWidth / scale, from[1] - (clientY - down.clientY) / view.clientHeight / scale];
      zoom();
    };
  };
  view.onlostpointercapture = () => { view.onpointermove = null; };
}

$("snapshot").onclick = () => {
  const { width, height } = pictures.picture.video, [left, top, share] = zoom(), now = new Date().toLocaleString("sv");
  const crop = [Math.floor(left * width), Math.floor(top * height), Math.ceil(share * width), Math.ceil(share * height)];
  const caption = `${$("controls") ? "Simulation" : "Live"}, ${now}, sharpness ${$("sharpness").textContent}`;
  pictures.picture.save(`live-${now.replace(/\D/g, "-")}`, caption, { crop });
};

// The rig's own settings, which another tab may have changed.
function showControls(controls) {
  if (!$("controls")) return;
  for (const [name, value] of Object.entries(controls)) if ($(name).value !== String(value)) $(name).value = value;
  setText($("light-value"), `${Number((10 ** $("light").value).toPrecision(3)).toLocaleString("en")} photons a bucket`);
  setText($("speed-value"), `${short($("speed").value / 2.56, 2)}% of the width a frame`);
}
function adjust(control) {
  adjusted = true;
  send({ [control.id]: control.type === "range" ? Number(control.value) : control.value });
  showControls({});
}
const next = (select) => { select.selectedIndex = (select.selectedIndex + 1) % select.length; };
const keys = { " ": () => $("pause").click(), s: () => $("snapshot").click(), z() { next($("zoom")); zoom(); } };
if ($("controls")) {
  const change = (id, how) => () => { if (!$(id).disabled) { how($(id)); adjust($(id)); } };
  const step = (id, by) => change(id, (slider) => slider.stepUp(by));
  $("controls").oninput = (event) => adjust(event.target);
  Object.assign(keys, {
    ArrowUp: step("light", 1), ArrowDown: step("light", -1), ArrowRight: step("speed", 1), ArrowLeft: step("speed", -1),
    d: change("detector", next), p: change("patterns", next),
  });
}
shortcuts(keys);

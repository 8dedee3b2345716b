"use strict";
const $ = (id) => document.getElementById(id);
const short = (value) => String(Number(value.toPrecision(3)));

// Draws `high`, or the band from `low` to `high`. It returns what turns an x into a share of the width.
function chart(canvas, { high, low = high, lost = [], cursor = null, guide = null }) {
  const ratio = window.devicePixelRatio, width = canvas.clientWidth, height = canvas.clientHeight;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const pen = canvas.getContext("2d"), left = 76, step = (width - left - 8) / high.length;
  pen.scale(ratio, ratio);
  const known = [...low, ...high, ...(guide === null ? [] : [0, 2 * guide])].filter((v) => v !== null);
  const [least, most] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const x = (i) => left + (i + 0.5) * step;
  const y = (v) => height - 10 - ((v - least) / (most - least || 1)) * (height - 20);
  pen.font = "12px system-ui";
  pen.fillStyle = "#a3acb7";
  pen.textAlign = "right";
  for (const v of guide === null ? [least, most] : [least, guide, most]) pen.fillText(short(v), left - 8, y(v) + 4);
  if (guide !== null) pen.fillRect(left, y(guide), width - left - 8, 0.5);
  pen.fillStyle = "#ff7a6b";
  for (const i of lost) pen.fillRect(x(i) - 1, height - 9, 2, 9);
  pen.strokeStyle = pen.fillStyle = "#7cc4ff";
  pen.beginPath();
  high.forEach((v, i) => {
    if (v === null) return;
    pen[i && high[i - 1] !== null ? "lineTo" : "moveTo"](x(i), y(v));
    pen.lineTo(x(i), y(low[i]));
    if (step > 4) pen.fillRect(x(i) - 1.5, y(v) - 1.5, 3, 3);
  });
  pen.stroke();
  pen.fillStyle = "#fff";
  if (cursor !== null) pen.fillRect(left + cursor * step * high.length - 0.5, 0, 1, height);
  return (offset) => (offset - left) / (step * high.length);
}

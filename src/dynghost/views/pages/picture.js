const UNKNOWN = 0xffff;
const css = (colour) => `rgb(${colour})`;
// A pixel of an ImageData as one little-endian number.
const word = ([red, green, blue]) => (red | (green << 8) | (blue << 16) | (255 << 24)) >>> 0;

// The same text again would have the page laid out again.
function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

// Undoes `pack` in web.py.
async function unpack(packed) {
  const text = atob(packed.data), deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const codes = new Uint16Array(bytes.length / 2), [, height, width] = packed.shape;
  for (let i = 0, code = 0; i < codes.length; i++) codes[i] = code = (code + bytes[i] + 256 * bytes[codes.length + i]) & 0xffff;
  const value = (frame, row, column, layer = 0) => {
    const code = codes[((frame * packed.layers + layer) * height + row) * width + column];
    return code === UNKNOWN ? Infinity : packed.least + code * packed.step;
  };
  return { ...packed, data: null, codes, height, width, value };
}

// A <figure> of parts.html: one frame of an unpacked video, and its colour bar.
class Picture {
  constructor(figure, colours) {
    Object.assign(this, { figure, colours, canvas: figure.querySelector("canvas"), view: figure.querySelector(".view") });
  }

  // With `marks`, brightness past the colour bar has a colour of its own.
  show(video, frame = 0, marks = true) {
    const { canvas, colours } = this, { width, height, layers, codes, least, step, limits: [low, high], unknown = UNKNOWN } = video;
    if (canvas.width !== width || canvas.height !== height) [canvas.width, canvas.height] = [width, height];
    if (this.image?.width !== width || this.image.height !== height) this.image = new ImageData(width, height);
    if (this.palette !== colours[video.colours]) this.words = Uint32Array.from((this.palette = colours[video.colours]), word);
    const pixels = new Uint32Array(this.image.data.buffer), size = width * height, first = frame * layers * size, { words } = this;
    const [slope, base] = [step, least - low].map((value) => (255 * value) / (high - low));
    const shade = (code) => Math.max(0, Math.min(255, base + slope * code + 0.5)) | 0;
    const top = marks && video.colours === "brightness" ? (high - least) / step + 0.5 : Infinity;
    const unknownWord = word(colours.unknown), clippedWord = word(colours.clipped);
    let anyUnknown = false, anyClipped = false;
    for (let i = 0; i < size; i++) {
      let code = codes[first + i];
      if (layers > 1) {  // Red, green and blue, of which the brightest counts as clipped or not.
        const green = codes[first + size + i], blue = codes[first + 2 * size + i];
        pixels[i] = word([shade(code), shade(green), shade(blue)]);
        code = Math.max(code, green, blue);
      } else pixels[i] = words[shade(code)];
      if (code === unknown) [pixels[i], anyUnknown] = [unknownWord, true];
      else if (code > top) [pixels[i], anyClipped] = [clippedWord, true];
    }
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    this.key = anyUnknown ? "unknown" : anyClipped ? "clipped" : "";
    this.showBar(low, high);
    this.video = video;
  }

  showBar(low, high) {
    const [ramp, ends] = this.figure.querySelector(".scale").children, [left, key, right] = ends.children;
    if (!this.video) ramp.style.background = `linear-gradient(to right, ${this.palette.filter((_, k) => k % 5 === 0).map(css)})`;
    setText(left, short(low));
    setText(right, short(high));
    setText(key, this.key);
    key.style.setProperty("--key", this.key && css(this.colours[this.key]));
  }

  // The row and the column under a pointer.
  under({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect(), within = (share, size) => Math.max(0, Math.min(size - 1, Math.floor(share * size)));
    return [within((clientY - box.top) / box.height, this.canvas.height), within((clientX - box.left) / box.width, this.canvas.width)];
  }

  // Downloads what is shown as a PNG on white: enlarged by a whole factor, with its colour bar.
  // `scaleBar` is a share of the width and its length in words, and `crop` is [x, y, width, height].
  save(name, caption, { scaleBar = null, crop = [0, 0, this.canvas.width, this.canvas.height] } = {}) {
    const zoom = Math.ceil(900 / Math.max(crop[2], crop[3])), [low, high] = this.video.limits, edge = 30;
    const [width, height] = [crop[2] * zoom, crop[3] * zoom], tall = Math.max(height, 300);
    const sheet = Object.assign(document.createElement("canvas"), { width: Math.max(width, 500) + 260, height: tall + 120 });
    const pen = Object.assign(sheet.getContext("2d"), { imageSmoothingEnabled: false, font: "30px system-ui, sans-serif", textBaseline: "middle" });
    const box = (colour, ...place) => { pen.fillStyle = colour; pen.fillRect(...place); };
    const write = (colour, ...words) => { pen.fillStyle = colour; pen.fillText(...words); };
    box("#fff", 0, 0, sheet.width, sheet.height);
    pen.drawImage(this.canvas, ...crop, edge, edge, width, height);
    const left = width + 2 * edge;
    for (let y = 0; y < tall; y++) box(css(this.palette[Math.round(255 * (1 - y / (tall - 1)))]), left, edge + y, 32, 1);
    pen.strokeRect(left - 0.5, edge - 0.5, 33, tall + 1);
    for (const value of ticks(Math.min(low, high), Math.max(low, high), 6)) {
      const y = edge + tall * (1 - (value - low) / (high - low));
      box("#000", left + 32, y - 1, 8, 2);
      write("#000", short(value, 6), left + 48, y);
    }
    write("#000", caption, edge, tall + 78, left - 2 * edge + 200 * (width < 500));
    if (this.key) {
      box(css(this.colours[this.key]), sheet.width - 200, tall + 62, 32, 32);
      write("#000", this.key, sheet.width - 152, tall + 78);
    }
    if (scaleBar) {
      const length = scaleBar[0] * width, room = Math.max(length, pen.measureText(scaleBar[1]).width) + 28;
      const middle = edge + width - 16 - room / 2, base = edge + height - 16;
      box("#0009", middle - room / 2, base - 74, room, 74);
      box("#fff", middle - length / 2, base - 24, length, 10);
      pen.textAlign = "center";
      write("#fff", scaleBar[1], middle, base - 48);
    }
    Object.assign(document.createElement("a"), { href: sheet.toDataURL(), download: `${name}.png` }).click();
  }
}

// Gives the page's shortcuts to `keys`, unless the control that has the focus needs the key.
function shortcuts(keys) {
  document.onkeydown = (event) => {
    const own = event.key === " " ? "button, select, [type=checkbox]" : event.key.length > 1 ? "select, [type=range]" : "textarea";
    if (event.target.matches(own) || event.altKey || event.ctrlKey || event.metaKey || !(event.key in keys)) return;
    event.preventDefault();
    keys[event.key]();
  };
}

// What a report's charts do in a browser: they read out their figures under the pointer or the arrow
// keys, and save themselves as files. A report is whole without any of this.

/**
 * @typedef {{label: string, low: number, high: number, isLogarithmic: boolean, unitSize: number,
 *   names: Record<number, string> | null}} Axis
 * @typedef {{name: string, colour: string, points: number[], pointNames: Record<string, string>}} Curve
 *   Its points are x, y, x, y and so on. The key of a point's name is "x y".
 * @typedef {{x: Axis, y: Axis, curves: Curve[]}} Readout
 * @typedef {{readout: Readout, stops: number[], stop: number}} Cursor The stops are every x that a
 *   curve has, in order.
 */

/** How many pixels of a PNG there are for each pixel of the SVG, in each direction. */
const PNG_SCALE = 2;

/** A curve is read out at its point nearest the cursor, if that is within this share of the axis. */
const MAX_READOUT_DISTANCE = 0.02;

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** @type {WeakMap<HTMLElement, Cursor>} */
const cursors = new WeakMap();

/**
 * Returns how far along `axis` a value lies, from 0 to 1.
 * @param {Axis} axis
 * @param {number} value
 * @returns {number}
 */
function position(axis, value) {
  const scale = axis.isLogarithmic ? Math.log : Number;
  const share = (scale(Math.max(value, axis.low)) - scale(axis.low)) / (scale(axis.high) - scale(axis.low));
  return Math.min(share, 1);
}

/**
 * @param {Axis} axis
 * @param {number} value
 * @returns {string}
 */
function formatValue(axis, value) {
  const shown = value / axis.unitSize;
  const rounding = shown < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
  return axis.names?.[value] ?? shown.toLocaleString("en", rounding);
}

/**
 * @param {HTMLElement} figure
 * @returns {Cursor}
 */
function cursorOf(figure) {
  let cursor = cursors.get(figure);
  if (!cursor) {
    const readout = /** @type {Readout} */ (JSON.parse(figure.dataset.readout ?? ""));
    const xs = readout.curves.flatMap((curve) => curve.points.filter((_, index) => index % 2 === 0));
    cursor = { readout, stops: [...new Set(xs)].sort((a, b) => a - b), stop: -1 };
    cursors.set(figure, cursor);
  }
  return cursor;
}

/**
 * Returns the box on the screen that lies between the axes of whichever drawing is shown.
 * @param {HTMLElement} figure
 * @returns {DOMRect | undefined}
 */
function plotBox(figure) {
  return [...figure.querySelectorAll(".plot")].map((plot) => plot.getBoundingClientRect()).find((box) => box.width);
}

/**
 * Says what `curve` has at or near `x`, or returns null if it has nothing there.
 * @param {Readout} readout
 * @param {Curve} curve
 * @param {number} x
 * @returns {string | null}
 */
function valueNear(readout, curve, x) {
  let nearestX = Infinity;
  /** @type {number[]} */
  let values = [];
  for (let index = 0; index < curve.points.length; index += 2) {
    const [pointX, pointY] = curve.points.slice(index, index + 2);
    if (Math.abs(pointX - x) < Math.abs(nearestX - x)) {
      nearestX = pointX;
      values = [];
    }
    if (pointX === nearestX) {
      values.push(pointY);
    }
  }
  if (Math.abs(position(readout.x, nearestX) - position(readout.x, x)) > MAX_READOUT_DISTANCE) {
    return null;
  }

  const withName = (/** @type {number} */ y) =>
    [formatValue(readout.y, y), curve.pointNames[`${nearestX} ${y}`]].filter(Boolean).join(" at ");
  const ends = new Set([Math.min(...values), Math.max(...values)].map(withName));
  const place = formatValue(readout.x, nearestX);
  return [...ends].join(" to ") + (place === formatValue(readout.x, x) ? "" : ` (at ${place})`);
}

/**
 * @param {string} colour
 * @returns {SVGElement}
 */
function swatch(colour) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const square = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "rect"));
  square.setAttribute("width", "100%");
  square.setAttribute("height", "100%");
  square.setAttribute("fill", colour);
  return svg;
}

/**
 * Moves the cursor of `figure` to one of its stops, and shows the figures there.
 * @param {HTMLElement} figure
 * @param {number} stop
 */
function showReadout(figure, stop) {
  const cursor = cursorOf(figure);
  const box = plotBox(figure);
  if (!box || cursor.stops.length === 0) {
    return;
  }
  cursor.stop = Math.min(Math.max(stop, 0), cursor.stops.length - 1);
  const { readout } = cursor;
  const x = cursor.stops[cursor.stop];

  const panel = document.createElement("div");
  panel.appendChild(document.createElement("b")).textContent = `${readout.x.label}: ${formatValue(readout.x, x)}`;
  for (const curve of readout.curves) {
    const value = valueNear(readout, curve, x);
    if (value !== null) {
      panel.appendChild(document.createElement("p")).append(swatch(curve.colour), `${curve.name}: ${value}`);
    }
  }
  panel.appendChild(document.createElement("small")).textContent = readout.y.label;

  const line = figure.querySelector("output") ?? figure.appendChild(document.createElement("output"));
  const share = position(readout.x, x);
  const origin = figure.getBoundingClientRect();
  line.className = share > 0.5 ? "readout leftwards" : "readout";
  line.style.left = `${box.left - origin.left + share * box.width - 1}px`;
  line.style.top = `${box.top - origin.top}px`;
  line.style.height = `${box.height}px`;
  line.replaceChildren(panel);
}

/**
 * @param {EventTarget | null} target
 * @returns {HTMLElement | null}
 */
function lineChartAt(target) {
  return target instanceof Element ? target.closest("figure[data-readout]") : null;
}

/** @param {HTMLElement | null} [keptFigure] */
function hideReadouts(keptFigure) {
  for (const readout of document.querySelectorAll(".readout")) {
    if (readout.parentElement !== keptFigure) {
      readout.remove();
    }
  }
}

/** @param {PointerEvent} event */
function followPointer({ target, clientX, clientY }) {
  const figure = lineChartAt(target);
  const box = figure && plotBox(figure);
  if (!figure || !box || clientY < box.top || clientY > box.bottom) {
    hideReadouts();
    return;
  }
  hideReadouts(figure);
  const { readout, stops } = cursorOf(figure);
  const distances = stops.map((x) => Math.abs(box.left + position(readout.x, x) * box.width - clientX));
  showReadout(figure, distances.indexOf(Math.min(...distances)));
}

/** @param {KeyboardEvent} event */
function followKeys(event) {
  const figure = lineChartAt(event.target);
  if (event.key === "Escape") {
    hideReadouts();
  }
  if (!figure || event.altKey) {
    return;
  }
  const { stop, stops } = cursorOf(figure);
  const stride = event.shiftKey ? Math.ceil(stops.length / 20) : 1;
  const moves = { ArrowLeft: stop - stride, ArrowRight: stop + stride, Home: 0, End: stops.length - 1 };
  if (event.key in moves) {
    event.preventDefault();
    showReadout(figure, moves[/** @type {keyof moves} */ (event.key)]);
  }
}

/**
 * Has the browser download the chart in `figure`. The file has the light theme and the full width,
 * whatever the screen shows.
 * @param {HTMLElement} figure
 * @param {string} extension
 * @returns {Promise<void>}
 */
async function save(figure, extension) {
  const drawing = /** @type {SVGElement} */ (figure.querySelector(".full svg"));
  let url = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(drawing))}`;
  if (extension === "png") {
    const image = new Image();
    image.src = url;
    await image.decode();
    const canvas = document.createElement("canvas");
    canvas.width = image.width * PNG_SCALE;
    canvas.height = image.height * PNG_SCALE;
    canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
    url = canvas.toDataURL();
  }

  const link = document.createElement("a");
  link.download = `${figure.dataset.file}.${extension}`;
  link.href = url;
  link.click();
}

/**
 * Opens the fold that a link in the contents leads to.
 * @param {Element | null} link
 */
function openLinkedFold(link) {
  const fold = document.getElementById(link?.getAttribute("href")?.slice(1) ?? "");
  if (fold instanceof HTMLDetailsElement) {
    fold.open = true;
  }
}

document.addEventListener("pointermove", followPointer);
document.addEventListener("pointerdown", followPointer);
document.addEventListener("keydown", followKeys);
document.addEventListener("focusout", () => hideReadouts());
document.addEventListener("focusin", ({ target }) => {
  const figure = lineChartAt(target);
  if (figure && figure === target && figure.matches(":focus-visible")) {
    showReadout(figure, cursorOf(figure).stop);
  }
});
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) {
    return;
  }
  openLinkedFold(target.closest(".contents a"));
  const figure = target.closest("figure");
  if (figure && target.dataset.save) {
    void save(figure, target.dataset.save);
  }
});

// Paper cannot be unfolded.
window.addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll("details")) {
    fold.open = true;
  }
});

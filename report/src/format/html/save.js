// The "Save image" button of a chart. It saves the chart as a PNG, with its title, its legend and
// the notes in its caption.

const IMAGE_WIDTH_PX = 900;

/** How many pixels of the PNG there are for each CSS pixel, in each direction. */
const IMAGE_SCALE = 2;

/**
 * Returns an SVG document that shows a copy of `figure` at the image's width.
 * @param {HTMLElement} figure
 * @returns {string}
 */
function toStandaloneSvg(figure) {
  const copy = /** @type {HTMLElement} */ (figure.cloneNode(true));
  copy.querySelector(".save")?.remove();
  copy.style.cssText = `width: ${IMAGE_WIDTH_PX}px; margin: 0; border: 0; border-radius: 0; padding: 20px`;

  // The copy has a height only while it is in the page.
  document.body.appendChild(copy);
  const heightPx = copy.offsetHeight;
  copy.remove();

  // An image cannot use the page's style sheet, so it gets a copy of that too.
  const serializer = new XMLSerializer();
  const style = serializer.serializeToString(document.getElementsByTagName("style")[0]);
  const content = serializer.serializeToString(copy);
  const size = `width="${IMAGE_WIDTH_PX}" height="${heightPx}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size}><foreignObject ${size}>${style}${content}</foreignObject></svg>`;
}

/**
 * Returns a file name that is made from the titles of the page and of the chart.
 * @param {HTMLElement} figure
 * @returns {string}
 */
function imageFileName(figure) {
  const title = `${document.title} ${figure.querySelector("h3")?.textContent}`;
  const stem = title.toLowerCase().replace(/[^a-z0-9]+/g, "-").replace(/-$/, "");
  return `${stem}.png`;
}

/**
 * Draws `figure` on a canvas, and has the browser download that as a PNG.
 * @param {HTMLElement} figure
 * @returns {Promise<void>}
 */
async function saveAsPng(figure) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(toStandaloneSvg(figure))}`;
  await image.decode();

  const canvas = document.createElement("canvas");
  canvas.width = image.width * IMAGE_SCALE;
  canvas.height = image.height * IMAGE_SCALE;
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);

  const link = document.createElement("a");
  link.download = imageFileName(figure);
  link.href = canvas.toDataURL();
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) {
    return;
  }
  const figure = target.closest(".save")?.closest("figure");
  if (figure) {
    void saveAsPng(figure);
  }
});

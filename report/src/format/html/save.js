// Saves a chart as a PNG, with its title, its legend and its doubts.

const IMAGE_WIDTH = 900;
const IMAGE_SCALE = 2;

/**
 * A copy of `figure` at the image's width, as an SVG document.
 * @param {HTMLElement} figure
 * @returns {string}
 */
function standalone(figure) {
  const copy = /** @type {HTMLElement} */ (figure.cloneNode(true));
  copy.querySelector(".save")?.remove();
  copy.style.cssText = `width: ${IMAGE_WIDTH}px; margin: 0; border: 0; border-radius: 0; padding: 20px`;
  const height = document.body.appendChild(copy).offsetHeight;
  copy.remove();
  const parts = [document.getElementsByTagName("style")[0], copy].map((it) => new XMLSerializer().serializeToString(it));
  const size = `width="${IMAGE_WIDTH}" height="${height}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size}><foreignObject ${size}>${parts.join("")}</foreignObject></svg>`;
}

/**
 * @param {HTMLElement} figure
 * @returns {Promise<void>}
 */
async function save(figure) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(standalone(figure))}`;
  await image.decode();
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [image.width * IMAGE_SCALE, image.height * IMAGE_SCALE];
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  const link = document.createElement("a");
  const title = `${document.title} ${figure.querySelector("h3")?.textContent}`;
  link.download = `${title.toLowerCase().replace(/[^a-z0-9]+/g, "-").replace(/-$/, "")}.png`;
  link.href = canvas.toDataURL();
  link.click();
}

document.addEventListener("click", ({ target }) => {
  const figure = target instanceof Element && target.closest(".save")?.closest("figure");
  if (figure) void save(figure);
});

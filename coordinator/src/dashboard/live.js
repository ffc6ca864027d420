
// Keeps a page fresh, and says when it cannot.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hourCycle: "h23", timeZoneName: "short" };

/**
 * Makes `shown` like `fresh`, and leaves alone what is the same, so that a click, a selection or a
 * half-typed filter survives.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @returns {void}
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.cloneNode().isEqualNode(fresh.cloneNode())) return shown.replaceWith(fresh);
  const [olds, news] = [[...shown.childNodes], [...fresh.childNodes]];
  news.forEach((child, index) => (olds[index] ? patch(olds[index], child) : shown.appendChild(child)));
  olds.slice(news.length).forEach((child) => child.remove());
}

/**
 * Asks the coordinator again, and returns what is wrong, if anything.
 * @returns {Promise<string>}
 */
async function refresh() {
  const main = document.getElementsByTagName("main")[0];
  const isLive = main.hasAttribute("data-live");
  try {
    const response = await fetch(isLive ? location.href : "/alive", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) return "You are signed out. Run “ssdrig dashboard” for a new link.";
    if (!response.ok) return `The coordinator cannot show this page now (${response.status}).`;
    if (isLive) patch(main, new DOMParser().parseFromString(await response.text(), "text/html").getElementsByTagName("main")[0]);
    return "";
  } catch {
    return "The coordinator cannot be reached, and this page keeps trying.";
  }
}

/**
 * @param {HTMLElement} banner
 * @returns {Promise<never>}
 */
async function follow(banner) {
  for (let heard = new Date(); ; ) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (document.hidden) continue;
    const trouble = await refresh();
    if (!trouble) heard = new Date();
    banner.textContent = trouble && `${trouble} What you see is from ${heard.toLocaleTimeString([], CLOCK)}.`;
    banner.hidden = !trouble;
  }
}

const banner = document.getElementById("trouble");
if (banner) void follow(banner);

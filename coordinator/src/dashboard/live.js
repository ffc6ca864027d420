
// Keeps a dashboard page up to date by fetching it again, and shows a banner when that fails.

const REFRESH_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 10000;
/** @type {Intl.DateTimeFormatOptions} */
const TIME_FORMAT = { hourCycle: "h23", timeZoneName: "short" };

/**
 * Changes the node `shown` to match `fresh`. Nodes that have not changed are left alone, so that a
 * click, a selection or a half-typed filter survives the refresh.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @returns {void}
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;

  // A shallow clone has no children, so this compares only the two nodes themselves.
  if (!shown.cloneNode().isEqualNode(fresh.cloneNode())) {
    shown.replaceWith(fresh);
    return;
  }

  // The lists are copied, because `childNodes` changes as children are moved or removed.
  const shownChildren = [...shown.childNodes];
  const freshChildren = [...fresh.childNodes];
  for (const [index, freshChild] of freshChildren.entries()) {
    const shownChild = shownChildren[index];
    if (shownChild) {
      patch(shownChild, freshChild);
    } else {
      shown.appendChild(freshChild);
    }
  }
  for (const extraChild of shownChildren.slice(freshChildren.length)) {
    extraChild.remove();
  }
}

/**
 * Fetches the page again and updates it. For a page that cannot change, this only checks that the
 * coordinator is up.
 * @returns {Promise<string | null>} A sentence about what went wrong, or null on success.
 */
async function refresh() {
  const main = document.getElementsByTagName("main")[0];
  const isLive = main.hasAttribute("data-live");
  const url = isLive ? location.href : "/alive";
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
    if (response.status === 401) {
      return "You are signed out. Run “ssdrig dashboard” for a new link.";
    }
    if (!response.ok) {
      return `The coordinator cannot show this page now (${response.status}).`;
    }
    if (isLive) {
      const freshPage = new DOMParser().parseFromString(await response.text(), "text/html");
      patch(main, freshPage.getElementsByTagName("main")[0]);
    }
    return null;
  } catch {
    return "The coordinator cannot be reached, and this page keeps trying.";
  }
}

/**
 * Refreshes the page for as long as it is open. While refreshing fails, `banner` says why, and
 * how old the page is.
 * @param {HTMLElement} banner
 * @returns {Promise<never>}
 */
async function keepRefreshing(banner) {
  let lastSuccess = new Date();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
    if (document.hidden) continue;

    const failure = await refresh();
    if (failure === null) {
      lastSuccess = new Date();
      banner.textContent = "";
      banner.hidden = true;
    } else {
      const time = lastSuccess.toLocaleTimeString([], TIME_FORMAT);
      banner.textContent = `${failure} What you see is from ${time}.`;
      banner.hidden = false;
    }
  }
}

// An error page has no banner, and is not refreshed.
const banner = document.getElementById("trouble");
if (banner) void keepRefreshing(banner);

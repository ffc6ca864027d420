
// Keeps a dashboard page up to date by fetching it again, and shows a banner when that fails.

const REFRESH_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 10000;
/** @type {Intl.DateTimeFormatOptions} */
const TIME_FORMAT = { hourCycle: "h23", timeZoneName: "short" };

/** Rows do not move from under a button for this long after the pointer has moved. */
const AIMING_MS = 3000;

let lastPointerMove = 0;

/**
 * Whether a person is reading, filling in or aiming at `element`, so that it must not change.
 * @param {Element} element
 * @returns {boolean}
 */
function isInUse(element) {
  const isAiming = Date.now() - lastPointerMove < AIMING_MS;
  return (
    element.matches("figure:has(.readout), .panel[open]") ||
    (isAiming && element.matches("tbody:has(.controls:hover, form:hover)"))
  );
}

/**
 * Returns what says that a shown node and a fresh one stand for the same thing.
 * @param {ChildNode} node
 * @returns {string}
 */
function keyOf(node) {
  return node instanceof Element ? node.id : "";
}

/**
 * Changes the node `shown` to match `fresh`. Nodes that have not changed are left alone, so that a
 * click, a selection or a half-typed form survives the refresh.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @returns {void}
 */
function patch(shown, fresh) {
  if (shown instanceof HTMLDetailsElement && fresh instanceof HTMLDetailsElement) {
    fresh.open = shown.open;
  }
  if ((shown instanceof Element && isInUse(shown)) || shown.isEqualNode(fresh)) return;

  // A shallow clone has no children, so this compares only the two nodes themselves.
  if (!shown.cloneNode().isEqualNode(fresh.cloneNode())) {
    shown.replaceWith(fresh);
    return;
  }

  // A child with an id follows that id. So a tick or an open panel stays with its own run when the
  // rows above it come and go, and is never handed to another.
  const freshChildren = [...fresh.childNodes];
  const freshKeys = new Set(freshChildren.map(keyOf));
  for (const child of [...shown.childNodes]) {
    if (keyOf(child) && !freshKeys.has(keyOf(child))) child.remove();
  }
  const shownByKey = new Map([...shown.childNodes].map((child) => [keyOf(child), child]));
  let place = shown.firstChild;
  for (const freshChild of freshChildren) {
    const key = keyOf(freshChild);
    const unkeyedPartner = place && !keyOf(place) ? place : undefined;
    const partner = key ? shownByKey.get(key) : unkeyedPartner;
    if (partner === place) {
      place = partner.nextSibling;
    } else {
      shown.insertBefore(partner ?? freshChild, place);
    }
    if (partner) patch(partner, freshChild);
  }
  while (place) {
    const extraChild = place;
    place = place.nextSibling;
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
      return "You are signed out. Load the page again to sign in.";
    }
    if (!response.ok) {
      return `The coordinator cannot show this page now (${response.status}).`;
    }
    if (isLive) {
      const freshPage = new DOMParser().parseFromString(await response.text(), "text/html");
      const freshMain = freshPage.getElementsByTagName("main")[0];
      // A run that has ended has quite another page, which would take a half-typed note with it.
      if (!freshMain.hasAttribute("data-live") && main.querySelector(".panel[open]")) {
        return "This page has changed, and is shown again once you close the panel.";
      }
      patch(main, freshMain);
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

/**
 * Closes every panel that a click was outside of, and lets a link that says so go back.
 * @param {MouseEvent} event
 */
function handleClick(event) {
  const { target } = event;
  if (!(target instanceof Element)) return;
  for (const panel of document.querySelectorAll(".panel[open]")) {
    if (!panel.contains(target)) panel.removeAttribute("open");
  }
  // Going back in the history brings a form back as it was filled in.
  if (target.closest("[data-goes-back]") && document.referrer) {
    event.preventDefault();
    history.back();
  }
}

document.addEventListener("click", handleClick);
document.addEventListener("pointermove", () => (lastPointerMove = Date.now()));

// The page for signing in has no banner, and is not refreshed.
const banner = document.getElementById("trouble");
if (banner) void keepRefreshing(banner);

// Fetches the page again and changes only what differs, so focus, selection and scrolling stay.
const REFRESH_MS = 2000;
const PATIENCE_MS = 8000;
const stale = document.getElementById("stale");

// An address that is relative would inherit a password from the page's own, which fetch refuses.
function request(path, options = {}, patience = PATIENCE_MS) {
  const url = new URL(path, document.baseURI);
  url.username = url.password = "";
  const headers = { "X-Surgewatch": "1", "Content-Type": "application/json" };
  return fetch(url, { headers, signal: AbortSignal.timeout(patience), ...options });
}

const TOKEN_REFUSED = "The token is no longer accepted. Reload the page to give the new one.";

function showStale(why) {
  const made = document.querySelector("main").dataset.made;
  const text = why && `${why} This page is as of ${made} UTC.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !why;
  document.body.classList.toggle("stale", Boolean(why));
}

const leaveAlone = {
  beforeNodeMorphed: (node) => !["FORM", "CANVAS"].includes(node.tagName),
  beforeAttributeUpdated: (name, node) => !(node.tagName === "DETAILS" && name === "open"),
};

let latest = 0;

async function refresh() {
  const own = ++latest;
  let why = "";
  try {
    const answer = await request(location.href);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (own !== latest) return;
    if (answer.ok) {
      document.title = page.title;
      Idiomorph.morph(document.querySelector("main"), page.querySelector("main"), { callbacks: leaveAlone });
      drawTrafficCharts();
    } else if (answer.status === 401) why = TOKEN_REFUSED;
    else why = page.querySelector("#mistake p")?.textContent ?? `The service answers with status ${answer.status}.`;
  } catch {
    why = "The service does not answer.";
  }
  if (own === latest) showStale(why);
}

async function keepCurrent() {
  if (!document.hidden) await refresh();
  setTimeout(keepCurrent, REFRESH_MS);
}

if (!document.getElementById("mistake")) {
  setTimeout(keepCurrent, REFRESH_MS);
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) showStale("Catching up.");
    else refresh();
  });
}

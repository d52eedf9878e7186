const clock = (ms) => new Date(ms).toISOString().slice(11, 19);
const short = new Intl.NumberFormat("en", { notation: "compact" });
const axis = (text, more) => ({
  beginAtZero: true,
  title: { display: true, text },
  ticks: { callback: (value) => short.format(value).replace("B", "G"), maxTicksLimit: 6 },
  ...more,
});

const chart = new Chart(document.getElementById("traffic"), {
  type: "line",
  data: {
    datasets: [
      { ...area("packets/s", [], "#2f7ed8"), parsing: { yAxisKey: "pps" } },
      { ...area("bit/s", [], "#d9822b"), parsing: { yAxisKey: "bps" }, yAxisID: "bits", fill: false },
    ].map((dataset) => ({ ...dataset, pointRadius: 0 })),
  },
  options: {
    interaction: { mode: "index", intersect: false },
    scales: {
      x: {
        type: "linear",
        bounds: "data",
        ticks: { callback: clock, maxTicksLimit: 9, includeBounds: false },
        afterBuildTicks: (scale) => (scale.ticks = scale.ticks.filter(({ value }) => value % 1000 === 0)),
      },
      y: axis("packets/s"),
      bits: axis("bit/s", { position: "right", grid: { display: false } }),
    },
    plugins: { tooltip: { callbacks: { title: ([item]) => clock(item.raw.x) } } },
  },
});

// The parts come from the server's templates, which escape all text.
function show({ parts, traffic }) {
  for (const [id, html] of Object.entries(parts)) document.getElementById(id).innerHTML = html;
  for (const dataset of chart.data.datasets) dataset.data = [...traffic];
  chart.update();
}

// A relative address would inherit a password from the page's own, which fetch refuses.
const request = (path, options) =>
  fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(25000), ...options });

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.change) return;
  target.disabled = true;
  try {
    const answer = await request(target.dataset.change, { method: "POST", headers: { "X-Surgewatch": "1" } });
    if (!answer.ok) alert(await answer.text());
  } finally {
    refresh(true);
  }
});

async function refresh(isWanted) {
  let isLost = false;
  try {
    const answer = await (await request("panels")).json();
    // Rows must not move under a selection, or under a pointer that is about to click.
    if (isWanted || (getSelection().isCollapsed && !document.querySelector("button:hover"))) show(answer);
  } catch {
    isLost = true;
  }
  document.getElementById("lost").hidden = !isLost;
  document.body.classList.toggle("stale", isLost);
  if (!isWanted) setTimeout(refresh, 2000);
}

show(JSON.parse(document.getElementById("chart-data").textContent));
setTimeout(refresh, 2000);

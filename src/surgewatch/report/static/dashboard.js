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
      x: { type: "linear", bounds: "data", ticks: { callback: clock, maxTicksLimit: 9, includeBounds: false } },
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

async function refresh() {
  let isLost = false;
  try {
    // A relative address would inherit a password from the page's own, which fetch refuses.
    const address = new URL("panels", location.origin + location.pathname);
    const answer = await (await fetch(address, { signal: AbortSignal.timeout(5000) })).json();
    if (getSelection().isCollapsed) show(answer);
  } catch {
    isLost = true;
  }
  document.getElementById("lost").hidden = !isLost;
  document.body.classList.toggle("stale", isLost);
  setTimeout(refresh, 2000);
}

show(JSON.parse(document.getElementById("chart-data").textContent));
setTimeout(refresh, 2000);

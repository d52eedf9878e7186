const { traffic, attacks } = JSON.parse(document.getElementById("chart-data").textContent);
const all = traffic.length ? traffic : (attacks[0]?.points ?? []);
const span = all.length ? all.at(-1).x - all[0].x : 0;
const [from, to] = span > 864e5 ? [0, 16] : [11, span < 10e3 ? 23 : 19];
const clock = (ms) => new Date(ms).toISOString().slice(from, to).replace("T", " ");

new Chart(document.getElementById("timeline"), {
  type: "line",
  data: {
    datasets: [
      ...attacks.map(({ target, points }) => area(`attack on ${target}`, points, "#d64545")),
      ...(traffic.length ? [area("all traffic", traffic, "#2f7ed8")] : []),
    ],
  },
  options: {
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: { type: "linear", bounds: "data", ticks: { callback: clock, maxTicksLimit: 9, includeBounds: false } },
      y: { beginAtZero: true },
    },
    plugins: {
      legend: { display: attacks.length <= 4 },
      tooltip: { callbacks: { title: ([item]) => clock(item.raw.x) } },
    },
  },
});

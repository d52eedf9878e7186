const { traffic, attacks } = JSON.parse(document.getElementById("chart-data").textContent);
const span = traffic.length ? traffic.at(-1).x - traffic[0].x : 0;
const [from, to] = span > 864e5 ? [0, 16] : [11, span < 10e3 ? 23 : 19];
const clock = (ms) => new Date(ms).toISOString().slice(from, to).replace("T", " ");

function area(label, data, color) {
  const style = { borderColor: color, backgroundColor: color + "33", borderWidth: 1.5 };
  return { label, data, fill: true, pointRadius: data.length > 1 ? 0 : 3, ...style };
}

new Chart(document.getElementById("timeline"), {
  type: "line",
  data: {
    datasets: [
      ...attacks.map(({ target, points }) => area(`attack on ${target}`, points, "#d64545")),
      area("all traffic", traffic, "#2f7ed8"),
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

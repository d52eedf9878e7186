const protocols = JSON.parse(document.getElementById("chart-data").textContent);

// Good models differ in the third decimal place, so each further nine gets as much room.
const nines = (value) => -Math.log10(1.0001 - value);
const ninesAxis = {
  min: 0,
  max: 4,
  ticks: { stepSize: 1, callback: (at) => ["0", "0.9", "0.99", "0.999", "1"][at] },
};

for (const canvas of document.querySelectorAll("canvas")) {
  const { protocol, kind } = canvas.dataset;
  const [place, axis] = kind === "calibration" ? [(v) => v, { min: 0, max: 1 }] : [nines, ninesAxis];
  const datasets = protocols[protocol].map((method, at) => {
    const color = `hsl(${(210 + 137.5 * at) % 360} 60% ${at % 2 ? 42 : 58}%)`;
    const points = kind === "roc" ? method.roc.map(([x, y]) => [1 - x, y]) : method[kind];
    const data = points.map(([x, y]) => ({ x: place(x), y: place(y), shown: [x, y] }));
    const style = { borderColor: color, backgroundColor: color, borderWidth: 1.5, showLine: true };
    return { label: method.name, data, pointRadius: data.length > 10 ? 0 : 2, ...style };
  });
  const label = ({ dataset, raw }) => `${dataset.label}: ${raw.shown.map((v) => v.toFixed(4)).join(", ")}`;
  new Chart(canvas, {
    type: "scatter",
    data: { datasets },
    options: {
      interaction: { mode: "nearest", intersect: false },
      scales: { x: { ...axis }, y: { ...axis } },
      plugins: {
        legend: { position: "bottom", labels: { boxWidth: 10, font: { size: 11 } } },
        tooltip: { callbacks: { label } },
      },
    },
  });
}

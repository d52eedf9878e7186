// Draws each element that has a data-chart, or brings its chart up to date.
const AREA_COLOURS = ["#2f7ed8", "#e08a1e", "#b59f12", "#9467bd", "#d1609e", "#1b9e77", "#8c6d4f", "#17a5c0", "#888"];
const ATTACK_COLOUR = "#d64545";
const TICK_SECONDS = [0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200]
  .concat([1, 2, 7, 14, 28, 91, 364].map((days) => days * 86400));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const shortNumber = (value) => compact.format(value).replace("B", "G").replace("K", "k");
const isoTime = (ms) => new Date(ms).toISOString().replace("T", " ");

function placeTimeTicks(scale) {
  const most = Math.max(scale.chart.width / 110, 3);
  const step = 1000 * (TICK_SECONDS.find((each) => (scale.max - scale.min) / each < 1000 * most) ?? 1e8);
  const spansDays = scale.max - scale.min > 864e5;
  scale.labelPart = step >= 864e5 ? [0, 10] : spansDays ? [5, 16] : [11, step >= 6e4 ? 16 : step >= 1e3 ? 19 : 23];
  scale.ticks = [];
  for (let value = Math.ceil(scale.min / step) * step; value <= scale.max; value += step) scale.ticks.push({ value });
}

const shading = {
  id: "shading",
  beforeDatasetsDraw({ ctx, chartArea, scales, bands = [] }) {
    ctx.save();
    for (const { label, since, until } of bands) {
      const left = Math.max(scales.x.getPixelForValue(since), chartArea.left);
      const right = Math.min(scales.x.getPixelForValue(until), chartArea.right);
      if (right < left) continue;
      ctx.fillStyle = label === "attack" ? ATTACK_COLOUR + "44" : "#88888830";
      ctx.fillRect(left, chartArea.top, Math.max(right - left, 2), chartArea.height);
      ctx.fillStyle = Chart.defaults.color;
      if (ctx.measureText(label).width + 8 < right - left) ctx.fillText(label, left + 4, chartArea.top + 14);
    }
    ctx.restore();
  },
};

function styleOf(look, isLowest) {
  if (look === "attack") return { stack: look, borderColor: ATTACK_COLOUR, backgroundColor: ATTACK_COLOUR, borderWidth: 2 };
  if (look === "baseline") {
    const colour = Chart.defaults.color;
    return { stack: look, borderColor: colour, backgroundColor: colour, borderWidth: 1.5, borderDash: [5, 4] };
  }
  const colour = AREA_COLOURS[look];
  const fill = isLowest ? "origin" : "-1";
  return { stack: "areas", order: 1, fill, borderWidth: 0, borderColor: colour, backgroundColor: colour + "aa" };
}

function newTrafficChart(canvas) {
  const timeLabel = function (ms) { return isoTime(ms).slice(...this.labelPart); };
  return new Chart(canvas, {
    type: "line",
    plugins: [shading],
    options: {
      interaction: { mode: "nearest", axis: "x", intersect: false },
      scales: {
        x: { type: "linear", bounds: "data", afterBuildTicks: placeTimeTicks, ticks: { callback: timeLabel, maxRotation: 0 } },
        y: { stacked: true, beginAtZero: true, title: { display: true }, ticks: { callback: shortNumber, maxTicksLimit: 6 } },
      },
      plugins: {
        legend: { position: "bottom", labels: { boxWidth: 12 } },
        tooltip: {
          callbacks: {
            title: ([item]) => `${isoTime(item.raw.x).slice(0, 19)} UTC`,
            label: (item) => `${item.dataset.label}: ${shortNumber(item.raw.y)}`,
          },
        },
      },
    },
  });
}

function drawTrafficCharts() {
  for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
  for (const holder of document.querySelectorAll("[data-chart]")) {
    const canvas = holder.querySelector("canvas");
    const chart = Chart.getChart(canvas) ?? newTrafficChart(canvas);
    const { unit, curves, bands } = JSON.parse(holder.dataset.chart);
    // A dataset that is used again stays hidden if someone has hidden it.
    const earlier = new Map(chart.data.datasets.map((each) => [each.label, each]));
    chart.data.datasets = curves.map(({ label, look, times, values }, place) =>
      Object.assign(earlier.get(label) ?? { label }, styleOf(look, place === 0), {
        data: times.map((x, index) => ({ x, y: values[index] })),
        pointRadius: values.map((_, index) => (values[index - 1] == null && values[index + 1] == null ? 2 : 0)),
      }),
    );
    chart.bands = bands;
    chart.options.scales.y.title.text = unit;
    chart.update();
  }
}

drawTrafficCharts();

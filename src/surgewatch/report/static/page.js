Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.color = getComputedStyle(document.querySelector("header p")).color;
Chart.defaults.borderColor = "#8884";

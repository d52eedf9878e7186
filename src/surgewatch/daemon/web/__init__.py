"""The `server` of the dashboard and the JSON API, its `metrics`, and the `guard` before both."""

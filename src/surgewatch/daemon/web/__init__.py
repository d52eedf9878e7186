"""The `server` of the JSON `api`, the `console` and the `metrics`, with a `guard` before them."""

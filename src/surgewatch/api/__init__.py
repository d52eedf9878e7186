"""The jobs of surgewatch, one module each, so that a job imports only what it needs."""

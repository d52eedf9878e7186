"""Results as people read them: tables of figures, and self-contained HTML pages."""

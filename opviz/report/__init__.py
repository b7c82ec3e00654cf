"""A sweep as a self-contained HTML page, CSV or JSON."""

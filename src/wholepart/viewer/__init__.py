"""The browser page. A `source` opens as a `study`, which `page` shows with its panels, its `canvas` and each `tab`."""

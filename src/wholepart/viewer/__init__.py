"""The browser page. `study` holds what is looked at, and `page` and `viewport` show it."""

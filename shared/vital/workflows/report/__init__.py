"""The self-contained HTML report of a run: fill in `data.RunReport` and call `page.render`."""

"""The chart renderer and page shell that the training, search and load reports share.

Describe a chart with `chart.Chart`, and pass it to `page.render_page` with a template that
extends `shell.html.jinja`. The template draws it with `plot(chart)`.
"""

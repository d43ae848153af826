"""Rendering a report as one HTML file that needs no script and no other file."""

import jinja2

from mlpserve.base.formatting import figure


def render_page(package: str, template: str, **values: object) -> str:
    """Fill a template of `package` that extends `shell.html.jinja`. Every value is escaped."""
    loaders = [jinja2.PackageLoader(name, "") for name in (package, "mlpserve.charts")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "grouped": "{:,}".format}
    return environment.get_template(template).render(**values)

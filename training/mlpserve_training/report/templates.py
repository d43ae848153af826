"""Filling a page's template, which escapes every value that it is given."""

from typing import Any

import jinja2

from mlpserve.base.formatting import figure
from mlpserve_training.report.charts import SIDE


def render(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may draw on this package's head and plot macro."""
    loaders = [jinja2.PackageLoader(name, "") for name in (package, "mlpserve_training.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "grouped": "{:,}".format}
    environment.globals["side"] = SIDE
    return environment.get_template(template).render(**values)

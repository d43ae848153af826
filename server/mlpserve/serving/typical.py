"""A made-up row from the middle of the training profile, for a person to start from."""

from mlpserve.bundles.manifest import Manifest
from mlpserve.features.examples import Example, example_rows


def typical_row(manifest: Manifest) -> Example:
    """The commonest level of each category, and a round value near each number's median."""
    schema, profile = manifest.model_schema, manifest.profile
    row = example_rows(schema, 1)[0]
    for feature in schema.features:
        if histogram := profile and profile.features.get(feature.name):
            row[feature.name] = feature.typical(histogram.edges, histogram.counts)
    return row

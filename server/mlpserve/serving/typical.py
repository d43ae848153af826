"""What a person starts from: a made-up row, and the features in the order that they matter."""

from mlpserve.bundles.manifest import Manifest
from mlpserve.features.examples import Example, example_rows


def typical_row(manifest: Manifest) -> Example:
    """Each number's median and each category's commonest level, or null if that was commoner."""
    schema, profile = manifest.model_schema, manifest.profile
    row = example_rows(schema, 1)[0]
    if not profile:
        return row
    for feature in schema.features:
        histogram = profile.features.get(feature.name)
        if histogram and feature.takes_null and feature.usually_missing(histogram.counts):
            row[feature.name] = None
        elif (median := profile.medians.get(feature.name)) is not None:
            value = feature.nearest_valid(median)
            whole = feature.name in profile.whole and value.is_integer() and abs(value) < 2**53
            row[feature.name] = int(value) if whole else value
        elif histogram:
            row[feature.name] = feature.typical(histogram.edges, histogram.counts)
    return row


def form_hints(manifest: Manifest) -> dict[str, object]:
    profile = manifest.profile
    declared = [f.name for f in manifest.model_schema.features if getattr(f, "whole", False)]
    return {
        "typical": typical_row(manifest),
        "whole": profile.whole if profile else declared,
        "importance": profile.importance if profile else {},
    }

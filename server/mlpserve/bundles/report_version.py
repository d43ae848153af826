"""Putting a bundle's version into its training report, as the report is shown.

The file cannot hold the number: it is checksummed before a number is claimed, and `models push`
gives the same files another one.
"""

import html

# Users' text in a report is escaped, so it cannot spell this.
VERSION_PLACEHOLDER = (
    '<span id="version">The version is the name of the folder that holds this file.</span>'
)


def with_version(report: bytes, version: str) -> bytes:
    """A report that has no placeholder is returned as it is."""
    label = f'<span id="version">Version {html.escape(version)}.</span>'
    return report.replace(VERSION_PLACEHOLDER.encode(), label.encode())

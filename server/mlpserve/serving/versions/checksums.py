"""A version always gives the same answers, so its number stays with the first bundle to bear it."""

from collections.abc import Callable

from mlpserve.bundles.bundle import Bundle
from mlpserve.errors import InvalidBundle

Known = dict[tuple[str, str], str]  # by model and version


class Checksums:
    """With several workers, `announce` tells the others, and `known` is updated from theirs."""

    def __init__(self) -> None:
        self.known: Known = {}
        self.announce: Callable[[Known], None] = lambda _: None

    def check(self, bundle: Bundle) -> None:
        first = self.known.get((bundle.name, bundle.version), bundle.checksum)
        if first != bundle.checksum:
            raise InvalidBundle(
                f"{bundle.path} was overwritten: its checksum was {first[:12]}, and is now "
                f"{bundle.checksum[:12]}. A version never changes; put the files back, and "
                "publish the new ones as a new version"
            )

    def keep(self, bundle: Bundle) -> None:
        """Call once the bundle is fit to answer."""
        self.check(bundle)
        if (key := (bundle.name, bundle.version)) not in self.known:
            self.known[key] = bundle.checksum
            self.announce({key: bundle.checksum})

"""Which epochs are dropped and which gains divided out, alike for both classes of a set."""

from dataclasses import dataclass, field, replace

from simgen.runtime.parallel import Workers
from trainkit.feature_table import FeatureBlock, Opened, assessed, outline
from trainkit.quality.epochs import EpochQuality
from trainkit.variability.settings import Cleaning


@dataclass
class Treatment:
    """Chooses the gains and the rejected epochs for each input, the stable ones first.

    Stable curves measure their own gains. Variables take those of the stable curves from the same
    images. Others, and those simulated with gains of their own, measure theirs if they can.
    """

    asked: Cleaning
    workers: Workers | None
    surveys: list[EpochQuality] = field(default_factory=list)
    seen_curves: bool = False

    @property
    def cleaning(self) -> Cleaning:
        """The cleaning to record. If the stable inputs are only features, they count as raw."""
        unknown = self.asked.epochs == "all" and not self.seen_curves
        return replace(self.asked, epochs="bad") if unknown else self.asked

    def of_stable(self, given: Opened) -> EpochQuality | None:
        """Measure a stable input's gains and bad epochs, and keep them for the variables."""
        self.seen_curves |= not isinstance(given, FeatureBlock) or bool(given.meta.get("cleaning"))
        found = assessed(given, self.asked, self.workers)
        self.surveys += [found] if found else []
        return found

    def of_variable(self, given: Opened) -> EpochQuality | None:
        """Give the gains and bad epochs to apply to a variable input, or None for none."""
        if isinstance(given, FeatureBlock) or self.cleaning.epochs != "all":
            return None
        head = outline(given, all_epochs=True)
        if "quality" in head.meta:
            return None
        if head.meta.get("origin") == "simulated":
            solved = any(survey.corrected.any() for survey in self.surveys)
            return assessed(given, self.asked, self.workers) if solved else None
        shared = filter(None, (survey.on(head.epochs) for survey in self.surveys))
        if best := max(shared, key=lambda found: found.corrected.sum(), default=None):
            return best
        # Injections into real hosts mostly show their hosts' gains; other variables may not.
        own = self.asked if "host_id" in head.sources else replace(self.asked, epochs="bad")
        return assessed(given, own, self.workers)

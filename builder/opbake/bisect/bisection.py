"""One bisection: the two ends first, then the search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opbake.bisect.changes import Change
from opbake.bisect.holding import Hold, holding_back
from opbake.bisect.layering import quick_to_build
from opbake.bisect.mixing import Mixer, Names
from opbake.bisect.search import Search
from opbake.bisect.steps import Step, ordered_steps
from opbake.bisect.trials import Outcome, Result, Trial, run_trial
from opbake.model.checks import Check
from opbake.model.errors import Failed, Unavailable
from opbake.pipeline.reporter import Progress
from opbake.pipeline.runner import Pipeline

# Each of these is built twice, and says nothing.
_MOST_UNCLEAR = 6
_MOST_NAMED = 4
_GO_ON = "Run the same command again, and it goes on from this trial."


@dataclass(frozen=True)
class Build:
    made: Names
    trial: Trial
    outcome: Outcome


@dataclass(frozen=True)
class Answer:
    culprits: list[Change]
    needed: list[Change]
    """The changes that the culprits need, and that pass without them."""
    is_joint: bool
    """The culprits could move apart, and break only together."""
    failures: list[Check]
    trial: Trial
    holds: list[Hold]


@dataclass
class Bisection:
    mixer: Mixer
    pipeline: Pipeline
    folder: Path
    progress: Progress
    builds: list[Build] = field(default_factory=list)
    _bad: Result | None = None

    def run(self) -> Answer:
        try:
            self._check_ends()
            steps = ordered_steps(self.mixer, self.progress.stage)
            return self._answer(Search(self._made_by, self._breaks, self._confirm).smallest(steps))
        except Failed:
            # The user now mends something, which may be the machine, so these results no longer hold.
            for build in self.builds:
                build.trial.forget()
            raise

    def describe(self, made: Names) -> str:
        if not made:
            return "the good end"
        if made == self.mixer.changes.keys():
            return "the bad end"
        if len(made) <= _MOST_NAMED:
            return ", ".join(sorted(made))
        return f"{len(made)} of {len(self.mixer.changes)} changes"

    def _check_ends(self) -> None:
        good = self._build(frozenset()).trial
        if good.result.failures:
            first = good.result.failures[0]
            message = f"The good end fails too, so no change of the lock is to blame. {first.title}: {first.message}"
            fix = f"Name an earlier commit with --good, or look at your own files and this machine. See {good.folder}."
            raise Failed("good-end-fails", message, fix)
        self._bad = self._build(frozenset(self.mixer.changes)).trial.result
        if not self._bad.failures:
            fix = "Make the failure show: add --run COMMAND, --device or --soak TIME."
            raise Failed("bad-end-passes", "The working tree's image passes, so there is nothing to find.", fix)

    def _made_by(self, steps: Sequence[Step]) -> Names:
        self.progress.stage("resolving the next trial")
        return self.mixer.resolved(frozenset().union(*(step.names | step.needs for step in steps)))

    def _breaks(self, made: Names) -> bool:
        return self._last_build(made).outcome is Outcome.FAILS

    def _last_build(self, made: Names) -> Build:
        earlier = [build for build in self.builds if build.made == made]
        return earlier[-1] if earlier else self._build_until_clear(made)

    def _build_until_clear(self, made: Names) -> Build:
        build = self._build(made)
        if build.outcome is Outcome.UNCLEAR:
            build = self._build(made)
        if sum(earlier.outcome is Outcome.UNCLEAR for earlier in self.builds) > 2 * _MOST_UNCLEAR:
            raise self._unclear("Too many trials fail in another way than the bad end.", build)
        return build

    def _confirm(self, made: Names) -> None:
        if self._build_until_clear(made).outcome is not Outcome.FAILS:
            message = f"The failure does not repeat: the trial with {self.describe(made)} showed it once, and then not."
            fix = "Make the test surer, as with a longer --soak, or a --run command that tries several times."
            raise Failed("unstable-failure", message, fix)

    def _build(self, made: Names) -> Build:
        has_compiled = self._bad is None or self._bad.has_image
        end = quick_to_build(self.mixer, made, also_compiled_with=not has_compiled)
        title = f"build {len(self.builds) + 1}, {self.describe(made)}"
        attempt = 1 + sum(build.made == made for build in self.builds)
        self.progress.note(title)
        with self.progress.paused():
            try:
                trial = run_trial(self.pipeline, end, self.folder, attempt)
            except Unavailable as error:
                self.progress.note(f"{title}: trying again, as the lock is not to blame: {error.message}")
                try:
                    trial = run_trial(self.pipeline, end, self.folder, attempt)
                except Unavailable as again:
                    raise Unavailable(again.code, again.message, f"{again.fix} {_GO_ON}") from None
        build = Build(made, trial, trial.result.compared_with(self._bad or trial.result))
        self.builds.append(build)
        self.progress.note(f"{title}: {build.outcome}" + (", as found before" if trial.is_from_before else ""))
        return build

    def _answer(self, found: list[Step]) -> Answer:
        made, changes = self._made_by(found), self.mixer.changes
        for step in found:
            without = self._last_build(self._made_by([other for other in found if other != step]))
            self._refuse_unclear(made, without)
        own = frozenset().union(*(step.names for step in found))
        needed = self.mixer.resolved(frozenset().union(*(step.needs for step in found)) - own)
        trial = self._last_build(made).trial
        assert self._bad
        return Answer(
            culprits=[change for name, change in changes.items() if name in made - needed],
            needed=[change for name, change in changes.items() if name in needed],
            is_joint=len(found) > 1,
            failures=trial.result.shared_failures(self._bad),
            trial=trial,
            holds=holding_back(self.mixer, found[-1].names),
        )

    def _refuse_unclear(self, made: Names, without: Build) -> None:
        if without.outcome is Outcome.UNCLEAR:
            suspects = ", ".join(str(change) for name, change in self.mixer.changes.items() if name in made)
            raise self._unclear(f"The failure is among these, and cannot be narrowed: {suspects}.", without)

    def _unclear(self, message: str, build: Build) -> Failed:
        first = build.trial.result.failures[0]
        message += f" The trial with {self.describe(build.made)} ends in {first.title}: {first.message}"
        return Failed("unclear-trials", message, f"Mend that first, and run this again. See {build.trial.folder}.")

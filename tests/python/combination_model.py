"""A naive model of a run's tiers and export, after the manual. It calls nothing of libckpt."""

import dataclasses
import math

# Sizes are in units, each so large that all the manifests and headers of a run are less than one.
UNIT = 1 << 18
MODEL_UNITS, BASE_UNITS, SAMPLER_UNITS = 1, 2, 1


@dataclasses.dataclass(eq=False)
class Save:
    step: int
    seed: int  # Of its values, and no other save has it.
    base: int  # The seed of the item that seldom changes.
    loss: float | None
    pinned: bool = False
    base_file: object = dataclasses.field(default_factory=object, repr=False)  # In the folder.


@dataclasses.dataclass(frozen=True)
class Rules:
    mode: str
    keep_last: int | None
    keep_best: int | None
    keep_every: int | None

    def key(self, save):
        return save.loss if self.mode == "min" else -save.loss

    def ranked(self, saves):
        """The best first. A tie goes to the earlier step, and NaN never ranks."""
        numbers = [each for each in saves if each.loss is not None and not math.isnan(each.loss)]
        return sorted(numbers, key=lambda each: (self.key(each), each.step))


def by_step(saves):
    return sorted(saves, key=lambda each: each.step)


def _around_divergence(saves):
    scored = [each for each in saves if each.loss is not None]
    if not scored or math.isfinite(scored[-1].loss):
        return set()
    if finite := [each for each in scored if math.isfinite(each.loss)]:
        return {finite[-1], scored[-1]}
    before = saves[: saves.index(scored[0])]
    return {before[-1], scored[0]} if before else set()


def holds(rules, saves):
    """What the rules keep: those that no budget takes, and the others in the order that it does."""
    saves = by_step(saves)
    ranked, unscored = rules.ranked(saves), [each for each in saves if each.loss is None]
    firm = {*saves[-1:], *(each for each in saves if each.pinned), *_around_divergence(saves)}
    if rules.keep_last or rules.keep_best or rules.keep_every:
        aged = set(saves[-rules.keep_last :] if rules.keep_last else ())
        aged |= {each for each in saves if rules.keep_every and each.step % rules.keep_every == 0}
    else:
        aged = set(saves)
    best, overtaken = ranked[: rules.keep_best or 0], []
    if rules.keep_best:
        scored = max((each.step for each in saves if each.loss is not None), default=-1)
        firm |= {each for each in unscored if each.step > scored or not ranked}
        overtaken = unscored if len(ranked) < rules.keep_best else []
    order = [*by_step(aged - {*overtaken, *best}), *overtaken, *reversed(best)]
    firm |= set(order) & set(ranked[:1])
    return firm, [each for each in order if each not in firm]


@dataclasses.dataclass
class Tier:
    shares_files: bool
    ranks: int
    saves: set = dataclasses.field(default_factory=set)
    rewound: set = dataclasses.field(default_factory=set)

    def units(self, saves):
        saves = saves | self.rewound
        bases = {each.base_file for each in saves} if self.shares_files else saves
        return len(bases) * BASE_UNITS + len(saves) * (MODEL_UNITS + self.ranks * SAMPLER_UNITS)

    def kept(self, rules, budget):
        firm, loose = holds(rules, self.saves)
        while loose and budget is not None and self.units(firm | set(loose)) > budget:
            del loose[0]
        return firm | set(loose)

    def go_back(self, step):
        """For a save of `step` that overwrites and rewinds."""
        self.rewound |= {each for each in self.saves if each.step > step}
        self.saves = {each for each in self.saves if each.step < step}

    def prune_rewound(self):
        self.rewound = {each for each in self.rewound if each.pinned}


@dataclasses.dataclass
class Export:
    """The folder of export_best."""

    source: Save | None = None
    withdrawn: bool = False  # By a rewind or an overwrite.

    def follow(self, rules, saves):
        winner, source = next(iter(rules.ranked(saves)), None), self.source
        if winner is None:
            return
        is_only_here = source and source not in saves and not self.withdrawn
        if not (is_only_here and rules.key(source) <= rules.key(winner)):
            self.source, self.withdrawn = winner, False

/**
 * @file sweep.hpp
 * @brief Sweeps for C++.
 */
#ifndef LIBCKPT_SWEEP_HPP
#define LIBCKPT_SWEEP_HPP

#include <libckpt/run.hpp>

namespace ckpt {

/** ::ckpt_sweep_options, with C++ values in place of its pointers. */
struct SweepOptions : Sized<ckpt_sweep_options> {
    Path export_to;               /**< Where to keep an export of the winner, unless empty. */
    ExportOptions export_options; /**< How to make it. */
    Options io;                   /**< How to read and write. */
};

/** One run of a sweep: a ::ckpt_trial. */
struct Trial {
    int32_t standing;       /**< One of ::ckpt_standing. */
    std::string name;       /**< Its folder, relative to the root. */
    std::string reason;     /**< Why it has this standing, in words. */
    std::string parameters; /**< A JSON object. */
    double score;           /**< Its best score, or NaN. */
    int64_t step;           /**< The step of that score, or -1. */
    Plan plan;              /**< The verdict on each checkpoint that the sweep found in it. */
};

/** The result of a sweep: a ::ckpt_leaderboard. */
struct Leaderboard {
    int32_t mode;                     /**< The ::ckpt_mode used for ranking. */
    std::string metric;               /**< The metric used for ranking, if any. */
    std::vector<Trial> trials;        /**< The trials, by their standing. */
    std::optional<Checkpoint> winner; /**< The best checkpoint that still exists. */
    uint64_t bytes_freed;             /**< What the verdicts free. */
    int32_t export_outcome;           /**< One of ::ckpt_export_outcome. */
};

/** ckpt_sweep(). */
inline Leaderboard sweep(const Path &root, const SweepOptions &options = {})
{
    auto io = detail::bind(options.io);
    detail::BoundExport export_options(options.export_options);
    ckpt_sweep_options raw = options;
    raw.export_to = options.export_to.empty() ? nullptr : options.export_to.c_str();
    raw.export_options = export_options;
    raw.io = io.get();
    Handle<ckpt_leaderboard> whole(
        detail::make(ckpt_leaderboard_free, ckpt_sweep, root.c_str(), &raw), io);

    const ckpt_leaderboard &made = *whole.get();
    Leaderboard board{
        made.mode,          detail::text(made.metric ? made.metric : ""), {}, {}, made.bytes_freed,
        made.export_outcome};
    for (uint64_t i = 0; i < made.count; i++) {
        const ckpt_trial &trial = *made.trials[i];
        board.trials.push_back({trial.standing, trial.name, trial.reason, trial.parameters,
                                trial.score, trial.step,
                                detail::verdicts(trial.plan, whole.owner())});
    }
    if (made.winner)
        board.winner.emplace(made.winner->checkpoint, whole.owner());
    return board;
}

} // namespace ckpt

#endif

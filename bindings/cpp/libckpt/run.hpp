/**
 * @file run.hpp
 * @brief States, checkpoints and runs for C++.
 */
#ifndef LIBCKPT_RUN_HPP
#define LIBCKPT_RUN_HPP

#include <libckpt/reader.hpp>

namespace ckpt {

using Policy = Sized<ckpt_policy>; /**< Which checkpoints a run keeps. */

/** ::ckpt_export_options, with C++ values in place of its pointers. */
struct ExportOptions : Sized<ckpt_export_options> {
    std::vector<std::string> exclude; /**< Patterns of further files to leave out. */
};

/** A ::ckpt_allgather_fn. Throwing fails the call. */
using Allgather = std::function<void(const void *mine, void *all, uint64_t length)>;

/** ::ckpt_group, with closures for its two channels. */
struct Group {
    uint32_t rank = 0;         /**< This process, from 0. */
    uint32_t ranks = 1;        /**< How many there are. */
    Allgather allgather = {};  /**< Required with more than one rank. */
    Allgather background = {}; /**< For the thread of a background save. Optional. */
};

/** ::ckpt_run_options, with C++ values in place of its pointers. */
struct RunOptions : Sized<ckpt_run_options> {
    Policy policy;      /**< What to keep. */
    Options io;         /**< How to read and write. */
    Group group;        /**< The processes that share the run. */
    Path export_best;   /**< A folder to keep an export of the best checkpoint in, unless empty. */
    std::string remote; /**< The URL of a store that saves are uploaded to, unless empty. */
};

/** What one checkpoint holds: a ::ckpt_state. */
class State : public Handle<ckpt_state> {
public:
    /** An empty state. */
    State() : Handle(detail::Owned<ckpt_state>(ckpt_state_new(), ckpt_state_free)) {}

    /** ckpt_state_add(). The state shares @p dict, which a resume fills, and may outlive it. */
    void add(std::string_view name, const Dict &dict, uint32_t flags = 0)
    {
        keep(dict.owner());
        call(ckpt_state_add, get(), detail::Text(name), const_cast<ckpt_dict *>(dict.get()), flags);
    }
    /** ckpt_state_was_loaded(). */
    bool was_loaded(std::string_view item) const
    {
        return ckpt_state_was_loaded(get(), detail::Text(item)) != 0;
    }
    /** ckpt_state_attach(). */
    void attach(std::string_view name, const Path &path, uint32_t flags = 0)
    {
        call(ckpt_state_attach, get(), detail::Text(name), path.c_str(), flags);
    }
    /** ckpt_state_set_metric(). */
    void set_metric(std::string_view name, double value)
    {
        call(ckpt_state_set_metric, get(), detail::Text(name), value);
    }
    /** ckpt_state_set_metric_at(). */
    void set_metric_at(int64_t step, std::string_view name, double value)
    {
        call(ckpt_state_set_metric_at, get(), step, detail::Text(name), value);
    }
    /** ckpt_state_set_metadata(). No @p value removes the key. */
    void set_metadata(std::string_view key, std::optional<std::string_view> value)
    {
        detail::Text text(value.value_or(""));
        call(ckpt_state_set_metadata, get(), detail::Text(key),
             value ? text.encoded.c_str() : nullptr);
    }
};

/** One checkpoint as it was when the handle was made: a ::ckpt_checkpoint. */
class Checkpoint : public Handle<const ckpt_checkpoint> {
public:
    using Handle::Handle;
    /** ckpt_checkpoint_open(). */
    explicit Checkpoint(const Path &path, const Options &options = {})
        : Handle(ckpt_checkpoint_free, ckpt_checkpoint_open, path, detail::bind(options))
    {}

    /** ckpt_checkpoint_describe(). */
    const ckpt_checkpoint_info &info() const & { return *ckpt_checkpoint_describe(get()); }
    const ckpt_checkpoint_info &info() const && = delete; /**< It would dangle. */
    /** Its step. */
    int64_t step() const { return info().step; }
    /** Its folder: a URL if it is only in a store. */
    Path path() const { return info().path; }
    /** Whether a store holds it. */
    bool uploaded() const { return info().uploaded != 0; }
    /** Whether path() is a local folder. */
    bool local() const { return info().local != 0; }
    /** Its metrics. */
    std::map<std::string, double> metrics() const
    {
        std::map<std::string, double> all;
        for (uint32_t i = 0; i < info().metric_count; i++)
            all.emplace(detail::text(info().metric_names[i]), info().metric_values[i]);
        return all;
    }
    /** The strings that its save recorded. */
    std::map<std::string, std::string> metadata() const
    {
        std::map<std::string, std::string> all;
        for (uint64_t i = 0; i < info().metadata_count; i++)
            all.emplace(info().metadata_keys[i], info().metadata_values[i]);
        return all;
    }
    /** ckpt_checkpoint_score_many(). This handle does not change. */
    void score(const std::map<std::string, double> &scores) const
    {
        std::vector<std::string> names;
        std::vector<double> values;
        for (const auto &[name, value] : scores) {
            names.push_back(name);
            values.push_back(value);
        }
        call(ckpt_checkpoint_score_many, get(), detail::TextList(names), values.data(),
             static_cast<uint32_t>(values.size()));
    }
    /** ckpt_checkpoint_open_item(). */
    Reader item(std::string_view name) const
    {
        return Reader(
            detail::make(ckpt_reader_free, ckpt_checkpoint_open_item, get(), detail::Text(name)),
            owner());
    }
    /** The path or URL of an attached file, after ckpt_checkpoint_verify_file(). */
    Path file(std::string_view name) const
    {
        call(ckpt_checkpoint_verify_file, get(), detail::Text(name));
        return path() / name;
    }
};

/** One line of a plan: a ::ckpt_verdict. */
struct Verdict {
    Checkpoint checkpoint; /**< The checkpoint. */
    int32_t action;        /**< One of ::ckpt_action. */
    std::string reason;    /**< Why, in words. */
    uint64_t bytes_freed;  /**< What the action frees. */
};

using Plan = std::vector<Verdict>; /**< The checkpoints of a run, oldest first. */

/** @cond */
namespace detail {

// The C form of the options of an export.
class BoundExport {
public:
    explicit BoundExport(const ExportOptions &options) : exclude_(options.exclude), raw_(options)
    {
        raw_.exclude = exclude_;
    }
    operator const ckpt_export_options *() const { return &raw_; }

private:
    TextList exclude_;
    ckpt_export_options raw_;
};

// The C form of a group, whose callback leads to its closures.
inline ckpt_group bind(Group &group)
{
    Sized<ckpt_group> raw;
    raw.rank = group.rank;
    raw.ranks = group.ranks;
    raw.context = &group.allgather;
    raw.background_context = group.background ? &group.background : nullptr;
    if (group.allgather)
        raw.allgather = [](void *self, const void *mine, void *all, uint64_t length, ckpt_error *) {
            return guard([&] { (*static_cast<Allgather *>(self))(mine, all, length); });
        };
    return raw;
}

inline Plan verdicts(const ckpt_plan *plan, const std::shared_ptr<Owner> &owner)
{
    Plan all;
    while (const ckpt_verdict *line = ckpt_plan_at(plan, all.size()))
        all.push_back({{line->checkpoint, owner}, line->action, line->reason, line->bytes_freed});
    return all;
}

} // namespace detail
/** @endcond */

/** A save in progress, which is discarded unless it is committed: a ::ckpt_staging. */
class Staging : public Handle<ckpt_staging> {
public:
    using Handle::Handle;

    /** ckpt_staging_path(). */
    Path path() const { return ckpt_staging_path(get()); }
    /** ckpt_staging_commit(), of the caller's files alone. */
    void commit() { call(ckpt_staging_commit, get(), nullptr); }
    /** ckpt_staging_commit(). */
    void commit(State &state) { call(ckpt_staging_commit, get(), state.get()); }
};

/**
 * A save in the background: a ::ckpt_job. It keeps its state alive, and its destructor waits until
 * that is captured. The rest of the save goes on without it. So discarding the job of a save with a
 * snapshot costs nothing.
 */
class Job : public Handle<ckpt_job> {
public:
    using Handle::Handle;

    /** ckpt_job_is_done(). */
    bool done() const noexcept { return ckpt_job_is_done(get()) != 0; }
    /** ckpt_job_wait_captured(). */
    void wait_captured() const noexcept { ckpt_job_wait_captured(get()); }
    /** ckpt_job_wait(). Only Run::wait() also waits for the uploads. */
    void wait() const { call(ckpt_job_wait, get()); }
};

/** A folder of checkpoints: a ::ckpt_run. Freeing it waits for a background save and uploads. */
class Run : public Handle<ckpt_run> {
public:
    /** ckpt_run_open(). An empty @p path stands for NULL. */
    explicit Run(const Path &path, const RunOptions &options = {}) : Handle(open(path, options)) {}

    /** ckpt_run_resume(). It gives nothing if the run has no checkpoint yet. */
    std::optional<Checkpoint> resume(State &state, int64_t step = CKPT_LATEST)
    {
        return checkpoint(
            detail::make(ckpt_checkpoint_free, ckpt_run_resume, get(), step, state.get()));
    }
    /** ckpt_run_should_save(). */
    bool should_save(int64_t step) noexcept { return ckpt_run_should_save(get(), step) != 0; }
    /** ckpt_run_request_save(). */
    void request_save() noexcept { ckpt_run_request_save(get()); }
    /** ckpt_run_save(). */
    void save(int64_t step, State &state, uint32_t flags = 0)
    {
        call(ckpt_run_save, get(), step, state.get(), flags);
    }
    /** ckpt_run_start_save(). */
    Job start_save(int64_t step, State &state, uint32_t flags = 0)
    {
        return Job(detail::make(release, ckpt_run_start_save, get(), step, state.get(), flags),
                   state.owner());
    }
    /** ckpt_run_wait(). */
    void wait() { call(ckpt_run_wait, get()); }
    /** ckpt_run_push(). It gives how many checkpoints were copied. */
    uint64_t push() { return copy(ckpt_run_push); }
    /** ckpt_run_pull(). It gives how many checkpoints were copied. */
    uint64_t pull() { return copy(ckpt_run_pull); }
    /** ckpt_run_begin(). */
    [[nodiscard]] Staging stage(int64_t step, uint32_t flags = 0)
    {
        return Staging(detail::make(ckpt_staging_free, ckpt_run_begin, get(), step, flags),
                       owner());
    }
    /** ckpt_run_find(), which gives nothing in place of ::CKPT_NOT_FOUND. */
    std::optional<Checkpoint> find(int64_t step) const
    {
        return checkpoint(detail::make(ckpt_checkpoint_free, [&](auto found, auto err) {
            ckpt_status status = ckpt_run_find(get(), step, found, err);
            return status == CKPT_NOT_FOUND ? CKPT_OK : status;
        }));
    }
    /** ckpt_run_export(). */
    void export_to(const Path &destination, int64_t step, const ExportOptions &options = {}) const
    {
        call(ckpt_run_export, get(), step, destination.c_str(), detail::BoundExport(options));
    }
    /** ckpt_run_list(). */
    Plan list() const { return plan(detail::make(ckpt_plan_free, ckpt_run_list, get())); }
    /** ckpt_run_measure(). */
    ckpt_usage measure() const
    {
        Sized<ckpt_usage> usage;
        call(ckpt_run_measure, get(), &usage);
        return usage;
    }
    /** ckpt_run_prune(). */
    Plan prune(const Policy &overrides = {}, uint32_t flags = 0)
    {
        return plan(detail::make(ckpt_plan_free, ckpt_run_prune, get(), &overrides, flags));
    }

private:
    static void release(ckpt_job *job)
    {
        ckpt_job_wait_captured(job);
        ckpt_job_free(job);
    }
    static Handle open(const Path &path, const RunOptions &options)
    {
        auto io = detail::bind(options.io);
        ckpt_run_options raw = options;
        raw.policy = &options.policy;
        raw.io = io.get();
        auto group = std::make_shared<Group>(options.group);
        ckpt_group raw_group = detail::bind(*group);
        raw.group = &raw_group;
        raw.export_best = options.export_best.empty() ? nullptr : options.export_best.c_str();
        raw.remote = options.remote.empty() ? nullptr : options.remote.c_str();
        const char *folder = path.empty() ? nullptr : path.c_str();
        Handle run(detail::make(ckpt_run_free, ckpt_run_open, folder, &raw), io);
        run.keep(group);
        return run;
    }
    uint64_t copy(decltype(&ckpt_run_push) function)
    {
        uint64_t copied = 0;
        call(function, get(), &copied);
        return copied;
    }
    std::optional<Checkpoint> checkpoint(detail::Owned<ckpt_checkpoint> found) const
    {
        return found ? std::optional(Checkpoint(std::move(found), owner())) : std::nullopt;
    }
    Plan plan(detail::Owned<ckpt_plan> made) const
    {
        Handle<ckpt_plan> whole(std::move(made), owner());
        return detail::verdicts(whole.get(), whole.owner());
    }
};

} // namespace ckpt

#endif

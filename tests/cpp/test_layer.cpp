// The C++ layer: what it deduces, refuses, keeps alive and throws.
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <future>
#include <libckpt.hpp>

extern "C" {
#include "../unit/support/support.h"
}

using namespace std::string_literals;
using Floats = std::vector<float>;

struct Half {
    uint16_t bits;
};
template <> inline constexpr ckpt_dtype ckpt::dtype_of<Half> = CKPT_F16;

static_assert(ckpt::dtype_of<bool> == CKPT_BOOL && ckpt::dtype_of<char> == CKPT_U8);
static_assert(ckpt::dtype_of<int8_t> == CKPT_I8 && ckpt::dtype_of<uint8_t> == CKPT_U8);
static_assert(ckpt::dtype_of<int16_t> == CKPT_I16 && ckpt::dtype_of<uint16_t> == CKPT_U16);
static_assert(ckpt::dtype_of<int32_t> == CKPT_I32 && ckpt::dtype_of<uint32_t> == CKPT_U32);
static_assert(ckpt::dtype_of<long long> == CKPT_I64 && ckpt::dtype_of<uint64_t> == CKPT_U64);
static_assert(ckpt::dtype_of<float> == CKPT_F32 && ckpt::dtype_of<double> == CKPT_F64);
static_assert(ckpt::dtype_of<std::complex<float>> == CKPT_C64);

template <class... Handles>
constexpr bool move_only = (... && (std::is_nothrow_move_constructible_v<Handles> &&
                                    std::is_nothrow_move_assignable_v<Handles> &&
                                    !std::is_copy_constructible_v<Handles>));
static_assert(move_only<ckpt::Dict, ckpt::Reader, ckpt::State, ckpt::Run, ckpt::Staging,
                        ckpt::Checkpoint, ckpt::Job>);

template <class T, class Use> constexpr bool refuses_temporaries(Use)
{
    return std::is_invocable_v<Use, T &> && !std::is_invocable_v<Use, T> &&
           !std::is_invocable_v<Use, const T>;
}
#define USE(expression) [](auto &&x) -> decltype(void(expression)) {}
#define IT std::forward<decltype(x)>(x)
static_assert(refuses_temporaries<Floats>(USE(ckpt::Dict().add("x", IT))));
static_assert(refuses_temporaries<Floats>(USE(ckpt::Dict().add("x", {1}, IT))));
static_assert(refuses_temporaries<Floats>(USE(ckpt::Dict().rebind("x", IT))));
static_assert(refuses_temporaries<double>(USE(ckpt::Dict().add("x", IT))));
static_assert(refuses_temporaries<ckpt::Dict>(USE(IT.template data<float>("x"))));
static_assert(refuses_temporaries<ckpt::Dict>(USE(IT.get())));
static_assert(refuses_temporaries<ckpt::Run>(USE(IT.get())));
static_assert(refuses_temporaries<ckpt::Checkpoint>(USE(IT.info())));

// Not a std::exception, so that nothing but rethrowing the original delivers it.
struct Interrupt {
    int code;
};

template <class Exception = ckpt::Error, class Action> static Exception thrown_by(Action action)
{
    try {
        action();
    } catch (const Exception &exception) {
        return exception;
    }
    throw std::logic_error("nothing was thrown");
}

static ckpt::State state_of(Floats &weights)
{
    ckpt::Dict model;
    model.add("weights", weights);
    ckpt::State state;
    state.add("model", model);
    return state;
}

static void tensors_and_metadata_survive_a_file(void **)
{
    Floats matrix{1, 2, 3, 4, 5, 6};
    int16_t array[] = {7, 8};
    std::array<Half, 1> halves{{{0x3C00}}};
    double scalar = 0.5;
    int64_t transposed[] = {4, 12};
    ckpt::Dict dict;
    dict.add("matrix", {2, 3}, matrix);
    dict.add("array", array);
    dict.add("halves", halves);
    dict.add("scalar", scalar);
    dict.add("transposed", CKPT_F32, {3, 2}, matrix.data(), transposed);
    dict.add_copy("copy", {2}, Floats{9, 10});
    dict.set_metadata("format", "pt");
    dict.save("a.safetensors");

    ckpt::Dict loaded = ckpt::Reader("a.safetensors").load();
    assert_int_equal(loaded.size(), 6);
    assert_true(loaded.find("matrix").value().shape == (ckpt::Shape{2, 3}));
    assert_true(loaded.find("scalar").value().shape.empty());
    assert_false(loaded.find("absent").has_value());
    assert_memory_equal(loaded.data<float>("matrix"), matrix.data(), 24);
    assert_int_equal(loaded.data<const int16_t>("array")[1], 8);
    assert_int_equal(loaded.data<Half>("halves")->bits, 0x3C00);
    assert_true(*loaded.data<double>("scalar") == 0.5);
    assert_true(loaded.data<float>("transposed")[1] == 4);
    assert_true(loaded.data<float>("copy")[1] == 10);
    assert_true(loaded.metadata().at("format") == "pt");
}

static void a_tensor_follows_a_container_that_fits_it(void **)
{
    Floats old{1, 2}, moved{3, 4}, longer(3);
    std::vector<int32_t> integers(2);
    int64_t backwards[] = {-4};
    ckpt::Dict dict;
    dict.add("w", old);
    dict.add("reversed", CKPT_F32, {2}, &old[1], backwards);
    dict.add(
        "streamed", CKPT_U8, {0}, [](uint64_t, void *, uint64_t) {}, nullptr);
    auto refusal = [&](const char *name, auto &to) {
        return thrown_by([&] { dict.rebind(name, to); }).status();
    };
    void *address = moved.data();
    assert_int_equal(refusal("absent", moved), CKPT_NOT_FOUND);
    assert_int_equal(refusal("w", longer), CKPT_MISMATCH);
    assert_int_equal(refusal("w", integers), CKPT_MISMATCH);
    assert_int_equal(refusal("reversed", moved), CKPT_INVALID);
    assert_int_equal(refusal("streamed", address), CKPT_INVALID);
    dict.rebind("w", moved);
    dict.rebind("reversed", &moved[1]);
    dict.save("a.safetensors");
    ckpt::Dict loaded = ckpt::Reader("a.safetensors").load();
    assert_true(loaded.data<float>("w")[0] == 3 && loaded.data<float>("reversed")[0] == 4);
}

static void a_nul_does_not_cut_a_name_short(void **)
{
    ckpt::Dict dict;
    dict.add_copy("a\0b"s, {1}, Floats{1});
    dict.set_metadata("k\0"s, "\0\0v"s);
    dict.save("a.safetensors");
    ckpt::DictView contents = ckpt::Reader("a.safetensors").contents();
    assert_true(contents.tensors().at(0).name == "a\0b"s);
    assert_true(contents.metadata().at("k\0"s) == "\0\0v"s);
}

static void a_wrong_count_or_element_type_is_refused(void **)
{
    Floats values(5);
    ckpt::Dict dict;
    assert_int_equal(thrown_by([&] { dict.add("x", {2, 3}, values); }).status(), CKPT_INVALID);
    double wide[2] = {};
    uint16_t bits[2] = {};
    assert_int_equal(thrown_by([&] { dict.add("x", CKPT_F32, {2}, wide); }).status(), CKPT_INVALID);
    assert_int_equal(thrown_by([&] { dict.add("x", CKPT_I64, {2}, wide); }).status(), CKPT_INVALID);
    ckpt::Dict accepted;
    accepted.add("untyped", CKPT_F32, {2}, static_cast<void *>(wide));
    accepted.add("bits", CKPT_BF16, {2}, bits);
    assert_int_equal(thrown_by([&] { dict.add_copy("x", {}, values); }).status(), CKPT_INVALID);
    assert_int_equal(thrown_by([&] { dict.data<float>("x"); }).status(), CKPT_NOT_FOUND);
    dict.add("x", values);
    assert_int_equal(thrown_by([&] { dict.data<int32_t>("x"); }).status(), CKPT_MISMATCH);
}

static void an_error_has_the_status_errno_and_message(void **)
{
    ckpt::Error error = thrown_by([] { ckpt::Dict().save("absent/a.safetensors"); });
    assert_int_equal(error.status(), CKPT_NOT_FOUND);
    assert_int_equal(error.os_error(), ENOENT);
    assert_non_null(strstr(error.what(), "absent"));
}

static void moving_hands_over_the_c_handle(void **)
{
    ckpt::Dict first;
    ckpt_dict *raw = first.get();
    ckpt::Dict second = std::move(first);
    assert_ptr_equal(second.get(), raw);
    first = ckpt::Dict(nullptr);
    assert_null(first.get());
    thrown_by([&] { first.save("a.safetensors"); });
}

static void a_partial_restore_reports_each_name(void **)
{
    ckpt::Dict stored;
    stored.add_copy("both", {1}, Floats{3});
    stored.add_copy("stored", {1}, Floats{4});
    stored.save("a.safetensors");
    Floats both(1), wanted(1);
    ckpt::Dict targets;
    targets.add("both", both);
    targets.add("wanted", wanted);

    ckpt::Reader reader("a.safetensors");
    assert_int_equal(thrown_by([&] { reader.restore(targets); }).status(), CKPT_MISMATCH);
    ckpt::RestoreRules rules;
    rules.flags = CKPT_RESTORE_PARTIAL;
    ckpt::Report report = reader.restore(targets, rules);
    assert_true(both[0] == 3);
    assert_true(report.loaded.at(0).name == "both");
    assert_true(report.missing.at(0).name == "wanted");
    assert_true(report.unexpected.at(0).name == "stored");
}

static void a_restore_follows_its_rules(void **)
{
    ckpt::Dict stored;
    for (const char *name : {"old.grown", "old.turned", "old.wide", "head"})
        stored.add_copy(name, {2}, Floats{1, 2});
    stored.save("a.safetensors");
    Floats grown{0, 0, 9}, turned{0, 9};
    std::vector<double> wide(2);
    ckpt::Dict targets;
    targets.add("new.grown", grown);
    targets.add("new.turned", turned);
    targets.add("new.wide", wide);

    ckpt::RestoreRules rules;
    rules.skip = {"head", "tail"};
    rules.rename = {{"old", "new"}};
    rules.resize = {"*.grown"};
    rules.remap = {{"new.turned", {1, -1}}};
    ckpt::Report report = ckpt::Reader("a.safetensors").restore(targets, rules);
    assert_true(grown == Floats({1, 2, 9}) && turned == Floats({2, 9}) && wide[1] == 2);
    assert_true(report.skipped.at(0).name == "head" && report.cast.at(0).name == "new.wide");
    assert_int_equal(report.resized.size(), 2);
    assert_true(report.unmatched.at(0) == "tail");
    assert_true(report.table.find("head") != std::string::npos);
}

static void transfers_live_as_long_as_the_state(void **)
{
    auto device = std::make_shared<std::string>("abcd");
    ckpt::State state;
    {
        ckpt::Dict dict;
        dict.add(
            "x", CKPT_U8, {4},
            [device](uint64_t at, void *to, uint64_t length) {
                memcpy(to, &device->at(at), length);
            },
            [device](uint64_t at, void *from, uint64_t length) {
                memcpy(&device->at(at), from, length);
            });
        state.add("model", dict);
    }
    ckpt::Run("out").save(1, state);
    *device = "....";
    ckpt::Run("out").resume(state);
    assert_true(*device == "abcd");
    state = {};
    assert_int_equal(device.use_count(), 1);
}

static void a_transfer_that_throws_fails_the_call_with_its_exception(void **)
{
    ckpt::Dict dict;
    auto interrupt = [](uint64_t, void *, uint64_t) {
        // A call inside a callback has its own exceptions.
        thrown_by([] { ckpt::Reader("absent").load(); });
        throw Interrupt{7};
    };
    dict.add("x", CKPT_U8, {1}, interrupt, interrupt);
    assert_int_equal(thrown_by<Interrupt>([&] { dict.save("a.safetensors"); }).code, 7);
    assert_string_equal(listing("."), "");

    // Without ckpt::call(), the failure is a status, and is not left over for a later call.
    assert_int_equal(ckpt_dict_save(dict.get(), "a.safetensors", nullptr, &err), CKPT_CANCELLED);
    ckpt::Dict plain;
    plain.add_copy("x", {1}, "a"s);
    plain.save("a.safetensors");
    assert_int_equal(thrown_by<Interrupt>([&] { ckpt::Reader("a.safetensors").read(dict); }).code,
                     7);
}

static void progress_that_throws_cancels_a_save(void **)
{
    Floats weights(4);
    ckpt::State state = state_of(weights);
    ckpt::RunOptions options;
    options.io.progress = [](uint64_t, uint64_t) { throw Interrupt{8}; };
    ckpt::Run run("out", options);
    assert_int_equal(thrown_by<Interrupt>([&] { run.save(1, state); }).code, 8);
    assert_true(run.list().empty());
}

static void a_log_that_throws_is_heard_after_the_work(void **)
{
    Floats weights{1};
    ckpt::State state = state_of(weights);
    ckpt::RunOptions options;
    options.io.log = [](int32_t level, std::string_view) { throw Interrupt{level}; };
    ckpt::Run run("out", options);
    assert_int_equal(thrown_by<Interrupt>([&] { run.save(1, state); }).code, CKPT_LOG_INFO);
    weights[0] = 0;
    thrown_by<Interrupt>([&] { run.resume(state); });
    assert_true(weights[0] == 1);
}

static void closures_outlive_their_options_and_their_run(void **)
{
    Floats weights(4);
    ckpt::State state = state_of(weights);
    ckpt::Run("out").save(1, state);
    auto heard = std::make_shared<uint64_t>();
    ckpt::Reader reader = [&] {
        ckpt::RunOptions options;
        options.io.progress = [heard](uint64_t done, uint64_t) { *heard = done; };
        return ckpt::Run("out", options).list().at(0).checkpoint.item("model");
    }();
    reader.load();
    assert_int_equal(*heard, 16);
}

static void a_fresh_run_has_nothing_to_find(void **)
{
    ckpt::State state;
    ckpt::Run run("out");
    assert_false(run.resume(state).has_value());
    assert_false(run.find(CKPT_LATEST).has_value());
    assert_int_equal(thrown_by([&] { run.resume(state, 5); }).status(), CKPT_NOT_FOUND);
    assert_false(run.should_save(1));
    run.request_save();
    assert_true(run.should_save(1));
}

static void a_run_ranks_plans_and_exports(void **)
{
    Floats weights(1);
    ckpt::State state = state_of(weights);
    put_text("config", "{}");
    state.attach("config.json", "config");
    ckpt::RunOptions options;
    options.policy.metric = "loss";
    options.policy.mode = CKPT_MIN;
    options.export_best = "best";
    ckpt::Run run("out", options);
    int64_t step = 0;
    for (float loss : {3.F, 1.F, 2.F}) {
        weights[0] = loss;
        state.set_metric("loss", loss);
        run.save(++step, state);
    }
    ckpt::Checkpoint best = run.find(CKPT_BEST).value();
    assert_int_equal(best.step(), 2);
    ckpt::Dict served = ckpt::Reader("best").load();
    assert_true(*served.data<float>("weights") == 1);
    assert_true(ckpt::Checkpoint(best.path()).metrics().at("loss") == 1);
    assert_true(best.file("config.json") == best.path() / "config.json");
    flip_bit("out/checkpoint-1/config.json", 0);
    assert_int_equal(thrown_by([&] { run.find(1).value().file("config.json"); }).status(),
                     CKPT_DAMAGED);

    ckpt::ExportOptions wide;
    wide.dtype = CKPT_F64;
    run.export_to("release", CKPT_BEST, wide);
    ckpt::Dict exported = ckpt::Reader("release").load();
    assert_true(*exported.data<double>("weights") == 1);

    ckpt::call(ckpt_checkpoint_pin, best.get(), 1);
    ckpt::Policy newest;
    newest.keep_last = 1;
    ckpt::Plan plan = run.prune(newest, CKPT_PRUNE_DRY_RUN);
    assert_int_equal(plan.at(0).action, CKPT_ACTION_DROP);
    assert_int_equal(plan.at(1).action, CKPT_ACTION_KEEP);
    assert_int_equal(run.list().size(), 3);
    run.prune(newest);
    assert_int_equal(run.list().size(), 2);

    ckpt::Policy budget;
    budget.max_bytes = static_cast<int64_t>(run.measure().bytes);
    assert_int_equal(run.prune(budget).at(0).action, CKPT_ACTION_KEEP);
    assert_true(budget.max_bytes > 8000);
}

static void a_staging_outlives_its_run_and_is_discarded_unless_committed(void **)
{
    ckpt::Path abandoned = ckpt::Run("out").stage(1).path();
    assert_false(exists(abandoned.c_str()));

    Floats weights(1);
    ckpt::State state = state_of(weights);
    ckpt::Staging staging = ckpt::Run("out").stage(1);
    put_text((staging.path() / "notes.txt").c_str(), "mine");
    staging.commit(state);
    assert_true(exists("out/checkpoint-1/notes.txt"));
    assert_true(exists("out/checkpoint-1/model.safetensors"));
}

static void put_trainer_checkpoint(const ckpt::Path &folder, float loss)
{
    std::filesystem::create_directories(folder);
    ckpt::Dict model;
    model.add("weights", loss);
    model.save(folder);
    put_text((folder / "vocab.json").c_str(), "{}");
    put_text((folder / "config.json").c_str(), "{}");
    auto state = R"({"global_step": 1, "log_history": [{"step": 1, "eval_loss": )" +
                 std::to_string(loss) + "}]}";
    put_text((folder / "trainer_state.json").c_str(), state.c_str());
}

static void a_prefix_finds_numbered_folders_and_exclude_thins_their_export(void **)
{
    put_trainer_checkpoint("out/model_12", 1);
    std::filesystem::remove("out/model_12/trainer_state.json");
    ckpt::RunOptions options;
    options.prefix = "model_";
    ckpt::Run run("out", options);
    ckpt::Checkpoint latest = run.find(CKPT_LATEST).value();
    assert_int_equal(latest.info().layout, CKPT_LAYOUT_PLAIN);
    ckpt::ExportOptions thin;
    thin.exclude = {"absent", "vocab*"};
    run.export_to("release", 12, thin);
    assert_true(exists("release/config.json") && !exists("release/vocab.json"));
    std::filesystem::rename("out/model_12", "out/12");
    options.prefix = "";
    auto unprefixed = ckpt::Run("out", options).find(CKPT_LATEST);
    assert_int_equal(unprefixed.value().info().step, 12);
}

static void a_sweep_keeps_the_best_and_its_winner_outlives_the_leaderboard(void **)
{
    put_trainer_checkpoint("search/theirs/checkpoint-1", 1);
    Floats weights(1);
    ckpt::State state = state_of(weights);
    state.set_metric("eval_loss", 2);
    ckpt::Run("search/ours").save(1, state);

    ckpt::SweepOptions options;
    options.flags = CKPT_SWEEP_FINAL;
    options.metric = "eval_loss";
    options.mode = CKPT_MIN;
    options.keep_best = 1;
    options.export_to = "best";
    options.export_options.exclude = {"vocab*"};
    ckpt::Leaderboard board = ckpt::sweep("search", options);
    assert_int_equal(board.export_outcome, CKPT_EXPORT_WRITTEN);
    assert_true(board.trials.at(0).name == "theirs" && board.trials.at(1).score == 2);
    assert_int_equal(board.trials.at(1).plan.at(0).action, CKPT_ACTION_DROP);
    assert_false(exists("search/ours/checkpoint-1"));
    assert_true(exists("best/config.json") && !exists("best/vocab.json"));

    ckpt::Checkpoint winner = ckpt::sweep("search", options).winner.value();
    assert_true(winner.metrics().at("eval_loss") == 1);
}

static Floats saved_weights(const ckpt::Path &checkpoint)
{
    ckpt::Dict loaded = ckpt::Checkpoint(checkpoint).item("model").load();
    const float *first = loaded.data<float>("weights");
    return {first, first + loaded.find("weights").value().shape.at(0)};
}

static void a_run_that_dies_finishes_the_snapshot_of_a_discarded_job(void **)
{
    Floats weights(1 << 18, 1);
    ckpt::State state = state_of(weights);
    ckpt::RunOptions options;
    options.io.flags = CKPT_COMPRESS;
    {
        ckpt::Run run("out", options);
        run.start_save(1, state);
        weights.back() = 2;
    }
    assert_true(exists("out/checkpoint-1/model.ckptz"));
    assert_true(saved_weights("out/checkpoint-1") == Floats(1 << 18, 1));
}

static void what_a_dict_keeps_outlives_a_save_without_a_copy(void **)
{
    ckpt::Run run("out");
    std::weak_ptr<Floats> watched;
    auto start = [&](int64_t step) {
        auto weights = std::make_shared<Floats>(1 << 18, 3);
        watched = weights;
        ckpt::Dict model;
        model.add("weights", *weights);
        model.keep(weights);
        ckpt::State state;
        state.add("model", model);
        return run.start_save(step, state, CKPT_SAVE_NO_COPY);
    };
    start(1);
    assert_true(watched.expired());
    ckpt::Job job = start(2);
    assert_false(watched.expired());
    job.wait_captured();
    watched.lock()->back() = 4;
    job.wait();
    assert_true(job.done());
    for (const char *checkpoint : {"out/checkpoint-1", "out/checkpoint-2"})
        assert_true(saved_weights(checkpoint) == Floats(1 << 18, 3));
}

static void a_background_failure_is_thrown_or_else_logged(void **)
{
    Floats weights(1);
    ckpt::State state = state_of(weights);
    std::string heard;
    ckpt::RunOptions options;
    options.io.log = [&](int32_t, std::string_view line) { heard += line; };
    std::optional<ckpt::Run> run(std::in_place, "out", options);
    run->save(1, state);
    run->start_save(1, state);
    assert_int_equal(thrown_by([&] { run->wait(); }).status(), CKPT_EXISTS);
    ckpt::Job job = run->start_save(1, state);
    run.reset();
    ckpt::Error error = thrown_by([&] { job.wait(); });
    assert_int_equal(error.status(), CKPT_EXISTS);
    assert_non_null(strstr(heard.c_str(), error.what()));
}

// An allgather between two threads.
class Pair
{
public:
    ckpt::Allgather end(size_t rank)
    {
        return [this, rank](const void *mine, void *all, uint64_t length) {
            std::unique_lock lock(mutex_);
            size_t turn = sent_.at(rank).size();
            sent_.at(rank).emplace_back(static_cast<const char *>(mine), length);
            arrived_.notify_all();
            arrived_.wait(lock, [&] { return sent_.at(1 - rank).size() > turn; });
            (sent_[0][turn] + sent_[1][turn]).copy(static_cast<char *>(all), 2 * length);
        };
    }

private:
    std::mutex mutex_;
    std::condition_variable arrived_;
    std::array<std::vector<std::string>, 2> sent_;
};

static ckpt::State state_of(const ckpt::Block &block, Floats &values, int64_t &seed)
{
    ckpt::Dict model, rng;
    model.add_block("w", block, values);
    rng.add("seed", seed);
    ckpt::State state;
    state.add("model", model);
    state.add("rng", rng, CKPT_ITEM_PER_RANK);
    return state;
}

static void two_ranks_save_rows_and_resume_columns(void **)
{
    Pair calls, background;
    auto work = [&](uint32_t rank) {
        ckpt::RunOptions options;
        options.group = {rank, 2, calls.end(rank), background.end(rank)};
        ckpt::Run run("out", options);
        options = {};

        Floats values = rank ? Floats{3, 4} : Floats{1, 2};
        int64_t seed = 70 + rank;
        ckpt::State rows = state_of({{2, 2}, {rank, 0}, {1, 2}}, values, seed);
        run.start_save(1, rows).wait();
        seed = 0;
        ckpt::State columns = state_of({{2, 2}, {0, rank}, {2, 1}}, values, seed);
        run.resume(columns);
        return std::tuple(values, seed, columns.was_loaded("rng"));
    };
    auto second = std::async(std::launch::async, work, 1);
    assert_true(work(0) == std::tuple(Floats{1, 3}, 70, true));
    assert_true(second.get() == std::tuple(Floats{2, 4}, 71, true));

    Floats values(2);
    ckpt::Error error = thrown_by([&] { ckpt::Dict().add_block("w", {{4}, {}, {2}}, values); });
    assert_int_equal(error.status(), CKPT_INVALID);
}

static void a_checkpoint_has_its_metadata_and_the_scores_of_its_step(void **)
{
    Floats weights(1);
    ckpt::State state = state_of(weights);
    state.set_metadata("id", "a1b2");
    state.set_metadata("host", "a");
    state.set_metadata("host", std::nullopt);
    assert_int_equal(thrown_by([&] { state.set_metadata("id", "a\0b"s); }).status(), CKPT_INVALID);
    state.set_metric_at(10, "stale", 1);
    state.set_metric_at(100, "loss", 2);
    ckpt::Run run("out");
    run.save(100, state);

    ckpt::Checkpoint saved = run.find(100).value();
    assert_true((saved.metadata() == std::map<std::string, std::string>{{"id", "a1b2"}}));
    assert_int_equal(thrown_by([&] {
                         saved.score({{"a", 1}, {"b\xff", 2}});
                     }).status(),
                     CKPT_INVALID);
    saved.score({{"bleu", 3}, {"size", 4}});
    assert_true((run.find(100)->metrics() ==
                 std::map<std::string, double>{{"loss", 2}, {"bleu", 3}, {"size", 4}}));
}

static void frozen_tensors_get_a_shard_of_their_own_and_are_not_believed(void **)
{
    Floats trained{0}, contained{1}, pointed{2};
    uint32_t transferred = 0x40400000;
    auto source = [&](uint64_t, void *buffer, uint64_t) { std::memcpy(buffer, &transferred, 4); };
    ckpt::Dict model;
    model.add("trained", trained);
    model.add("contained", {1}, contained, CKPT_TENSOR_FROZEN);
    model.add("pointed", CKPT_F32, {1}, pointed.data(), nullptr, CKPT_TENSOR_FROZEN);
    model.add("transferred", CKPT_U32, {1}, source, nullptr, CKPT_TENSOR_FROZEN);
    ckpt::State state;
    state.add("model", model);
    ckpt::RunOptions options;
    options.flags = CKPT_RUN_INCREMENTAL;
    ckpt::Run run("out", options);
    run.save(1, state);
    transferred ^= 1;
    run.start_save(2, state).wait();

    for (uint32_t step = 1; step <= 2; step++) {
        ckpt::Checkpoint saved = run.find(step).value();
        ckpt::Dict frozen = ckpt::Reader(saved.path() / "model-00001-of-00002.safetensors").load();
        assert_int_equal(frozen.size(), 3);
        assert_int_equal(*frozen.data<uint32_t>("transferred"), 0x40400000 + step - 1);
    }
}

static std::string url_of(const char *name)
{
    return "file://" + (std::filesystem::current_path() / name).string();
}

static void a_store_gets_the_saves_of_a_run_that_dies(void **)
{
    Floats weights{0};
    ckpt::State state = state_of(weights);
    ckpt::RunOptions options;
    options.remote = url_of("bucket");
    options.keep_local = 1;
    {
        ckpt::Run run("out", options);
        for (int step = 1; step <= 2; step++) {
            weights[0] = static_cast<float>(step);
            run.start_save(step, state);
        }
    }
    assert_false(std::filesystem::exists("out/checkpoint-1"));

    ckpt::Run run("new", options);
    ckpt::Checkpoint first = run.find(1).value();
    assert_true(first.uploaded() && !first.local());
    ckpt::Dict stored = ckpt::Reader(first.path() / "model.safetensors").load();
    assert_true(*stored.data<float>("weights") == 1);
    weights[0] = 0;
    assert_true(run.resume(state).value().local() && weights[0] == 2);

    run.export_to(url_of("release"), 1);
    ckpt::Dict exported = ckpt::Reader(url_of("release")).load();
    assert_true(*exported.data<float>("weights") == 1);
}

static void push_and_pull_count_their_copies_and_can_be_cancelled(void **)
{
    Floats weights{1};
    ckpt::State state = state_of(weights);
    ckpt::Run plain("out");
    plain.save(1, state);
    assert_false(plain.find(1).value().uploaded());
    assert_int_equal(thrown_by([&] { plain.push(); }).status(), CKPT_INVALID);

    ckpt::RunOptions options;
    options.remote = url_of("bucket");
    ckpt::RunOptions impatient = options;
    impatient.io.progress = [](uint64_t, uint64_t) { throw Interrupt{7}; };
    assert_int_equal(thrown_by<Interrupt>([&] { ckpt::Run("out", impatient).push(); }).code, 7);
    assert_int_equal(ckpt::Run("out", options).push(), 1);
    assert_int_equal(ckpt::Run("out", options).push(), 0);
    assert_int_equal(ckpt::Run("copy", options).pull(), 1);
    assert_true(std::filesystem::exists("copy/checkpoint-1/model.safetensors"));
}

static void a_failed_upload_is_thrown_by_the_run_and_not_by_the_job(void **)
{
    Floats weights{1};
    ckpt::State state = state_of(weights);
    ckpt::RunOptions options;
    options.remote = url_of("bucket");
    options.io.log = [](int32_t, std::string_view) {};
    ckpt::Run run("out", options);
    run.save(1, state);
    run.wait();
    std::filesystem::copy_file("out/checkpoint-1/ckpt.json", "bucket/checkpoint-2");
    run.start_save(2, state).wait();
    assert_non_null(std::strstr(thrown_by([&] { run.wait(); }).what(), "bucket/checkpoint-2"));
    std::filesystem::remove("bucket/checkpoint-2");
    run.wait();
    assert_true(run.find(2).value().uploaded());
}

int main()
{
    const CMUnitTest tests[] = {
        TEST(tensors_and_metadata_survive_a_file),
        TEST(a_tensor_follows_a_container_that_fits_it),
        TEST(a_nul_does_not_cut_a_name_short),
        TEST(a_wrong_count_or_element_type_is_refused),
        TEST(an_error_has_the_status_errno_and_message),
        TEST(moving_hands_over_the_c_handle),
        TEST(a_partial_restore_reports_each_name),
        TEST(a_restore_follows_its_rules),
        TEST(transfers_live_as_long_as_the_state),
        TEST(a_transfer_that_throws_fails_the_call_with_its_exception),
        TEST(progress_that_throws_cancels_a_save),
        TEST(a_log_that_throws_is_heard_after_the_work),
        TEST(closures_outlive_their_options_and_their_run),
        TEST(a_fresh_run_has_nothing_to_find),
        TEST(a_run_ranks_plans_and_exports),
        TEST(a_checkpoint_has_its_metadata_and_the_scores_of_its_step),
        TEST(a_staging_outlives_its_run_and_is_discarded_unless_committed),
        TEST(a_prefix_finds_numbered_folders_and_exclude_thins_their_export),
        TEST(a_sweep_keeps_the_best_and_its_winner_outlives_the_leaderboard),
        TEST(a_run_that_dies_finishes_the_snapshot_of_a_discarded_job),
        TEST(what_a_dict_keeps_outlives_a_save_without_a_copy),
        TEST(a_background_failure_is_thrown_or_else_logged),
        TEST(two_ranks_save_rows_and_resume_columns),
        TEST(frozen_tensors_get_a_shard_of_their_own_and_are_not_believed),
        TEST(a_store_gets_the_saves_of_a_run_that_dies),
        TEST(push_and_pull_count_their_copies_and_can_be_cancelled),
        TEST(a_failed_upload_is_thrown_by_the_run_and_not_by_the_job),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

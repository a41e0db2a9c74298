/**
 * @file libckpt.hpp
 * @brief libckpt for C++17: handles that free themselves, and exceptions.
 *
 * Each function does what the function of libckpt.h that it names does, and takes that header's
 * constants. For the rest of the C API, use ckpt::call() with ckpt::Handle::get().
 */
#ifndef LIBCKPT_HPP
#define LIBCKPT_HPP

#include <libckpt.h>

#include <array>
#include <complex>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

/** The C++ API. */
namespace ckpt {

using Path = std::filesystem::path;  /**< A file or folder. */
using Shape = std::vector<uint64_t>; /**< The dimensions of a tensor; none for a scalar. */

/** What every failure of the library throws. */
class Error : public std::runtime_error {
public:
    /** An error with these parts. */
    Error(ckpt_status status, const std::string &message, int os_error = 0)
        : std::runtime_error(message), status_(status), os_error_(os_error)
    {}
    /** One of ::ckpt_status_code. */
    ckpt_status status() const noexcept { return status_; }
    /** The `errno` behind the failure, or 0. */
    int os_error() const noexcept { return os_error_; }

private:
    ckpt_status status_;
    int os_error_;
};

/** A struct of the C API, all defaults, with its `size` set. */
template <class Struct> struct Sized : Struct {
    Sized() : Struct() { this->size = sizeof(Struct); }
};

using Policy = Sized<ckpt_policy>;                /**< Which checkpoints a run keeps. */
using ExportOptions = Sized<ckpt_export_options>; /**< What to export, and how. */
using RestoreRules = Sized<ckpt_restore_rules>;   /**< How a restore matches its targets. */

/** ::ckpt_options, with closures for callbacks. */
struct Options : Sized<ckpt_options> {
    /** Optional. What it throws is rethrown once the call has done its work. */
    std::function<void(int32_t level, std::string_view message)> log;
    /** Optional. Throwing cancels the call. */
    std::function<void(uint64_t done, uint64_t total)> progress;
};

/** ::ckpt_run_options, with values for pointers. */
struct RunOptions : Sized<ckpt_run_options> {
    Policy policy; /**< What to keep. */
    Options io;    /**< How to read and write. */
};

/** A ::ckpt_transfer_fn, which runs on the calling thread. Throwing fails the call. */
using Transfer = std::function<void(uint64_t offset, void *buffer, uint64_t length)>;

/** The dtype of the element type @p T. Specialize it for a half-precision type of your own. */
template <class T>
inline constexpr ckpt_dtype dtype_of = [] {
    if constexpr (std::is_same_v<T, bool>)
        return CKPT_BOOL;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 1)
        return std::is_signed_v<T> && !std::is_same_v<T, char> ? CKPT_I8 : CKPT_U8;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 2)
        return std::is_signed_v<T> ? CKPT_I16 : CKPT_U16;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 4)
        return std::is_signed_v<T> ? CKPT_I32 : CKPT_U32;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 8)
        return std::is_signed_v<T> ? CKPT_I64 : CKPT_U64;
    else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>)
        return sizeof(T) == 4 ? CKPT_F32 : CKPT_F64;
    else if constexpr (std::is_same_v<T, std::complex<float>>)
        return CKPT_C64;
    else
        static_assert(sizeof(T) == 0, "this type has no dtype: specialize ckpt::dtype_of");
}();

/** @cond */
namespace detail {

// Where callbacks leave an exception for the innermost call() on this thread.
[[gnu::visibility("default")]] inline thread_local std::exception_ptr *thrown = nullptr;

// Runs a callback, whose exception must not unwind through C.
template <class Callback> ckpt_status guard(Callback callback) noexcept
{
    try {
        callback();
        return CKPT_OK;
    } catch (...) {
        if (thrown && !*thrown)
            *thrown = std::current_exception();
        return CKPT_CANCELLED;
    }
}

template <class Function> void check(Function function)
{
    struct Scope {
        std::exception_ptr first;
        std::exception_ptr *outer = std::exchange(thrown, &first);
        ~Scope() { thrown = outer; }
    } scope;
    Sized<ckpt_error> err;
    ckpt_status status = function(&err);
    if (scope.first)
        std::rethrow_exception(scope.first);
    if (status != CKPT_OK)
        throw Error(status, err.message, err.os_error);
}

using Bound = std::shared_ptr<const ckpt_options>;
using Transfers = std::array<Transfer, 2>; // A source and a sink.
template <class C> using Owned = std::unique_ptr<C, void (*)(C *)>;
template <class Values> using Writable = std::enable_if_t<!std::is_const_v<Values>>;

// Like call(), for a function that makes a handle.
template <class C, class Function, class... Arguments>
Owned<C> make(void (*release)(C *), Function function, Arguments &&...arguments)
{
    Owned<C> made(nullptr, release);
    check([&](ckpt_error *err) {
        C *raw = nullptr;
        ckpt_status status = function(arguments..., &raw, err);
        made.reset(raw);
        return status;
    });
    return made;
}

inline std::string replace(std::string text, std::string_view from, std::string_view to)
{
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
        text.replace(at, from.size(), to);
    return text;
}

// An argument in the C API's spelling, in which U+0000 does not end a string.
struct Text {
    std::string spelled;
    explicit Text(std::string_view text)
        : spelled(replace(std::string(text), {"\0", 1}, "\xC0\x80"))
    {}
    operator const char *() const { return spelled.c_str(); }
};

inline std::string text(const char *spelled) { return replace(spelled, "\xC0\x80", {"\0", 1}); }

// A copy of the options whose C callbacks lead to its closures.
inline Bound bind(const Options &options)
{
    auto bound = std::make_shared<Options>(options);
    ckpt_options &raw = *bound;
    raw.context = bound.get();
    if (options.log)
        raw.log = [](void *self, int32_t level, const char *message) {
            guard([&] { static_cast<Options *>(self)->log(level, message); });
        };
    if (options.progress)
        raw.progress = [](void *self, uint64_t done, uint64_t total) {
            return guard([&] { static_cast<Options *>(self)->progress(done, total); });
        };
    return bound;
}

template <size_t Direction>
ckpt_status transfer(void *both, uint64_t offset, void *buffer, uint64_t length, ckpt_error *)
{
    return guard([&] { static_cast<Transfers *>(both)->at(Direction)(offset, buffer, length); });
}

// The first element of a container, once it is known to fill the shape.
template <class Values> auto *elements(std::string_view name, const Shape &shape, Values &values)
{
    uint64_t count = 1;
    for (uint64_t dimension : shape)
        count *= dimension;
    if (count != std::size(values))
        throw Error(CKPT_INVALID, "tensor \"" + std::string(name) + "\" has " +
                                      std::to_string(std::size(values)) +
                                      " elements, and its shape needs " + std::to_string(count));
    return std::data(values);
}

struct Owner {
    std::vector<std::shared_ptr<const void>> kept;
    std::shared_ptr<const void> handle; // Last, so that it is freed before what it needs.
};

} // namespace detail
/** @endcond */

/**
 * Calls a C @p function with these @p arguments and a ::ckpt_error. It throws the first exception
 * that a closure threw meanwhile, or else an Error if the function failed.
 */
template <class Function, class... Arguments> void call(Function function, Arguments &&...arguments)
{
    detail::check([&](ckpt_error *err) { return function(arguments..., err); });
}

/** Owns a handle of the C API. It keeps alive what that needs, so handles may die in any order. */
template <class C> class Handle {
public:
    /** @cond */
    template <class Made>
    explicit Handle(detail::Owned<Made> made, std::shared_ptr<const void> needed = nullptr)
        : raw_(made.get()), owner_(std::make_shared<detail::Owner>(
                                detail::Owner{{std::move(needed)}, std::move(made)}))
    {}
    template <class Free, class Open>
    Handle(Free release, Open open, const Path &path, const detail::Bound &io)
        : Handle(detail::make(release, open, path.c_str(), io.get()), io)
    {}
    Handle(C *part, std::shared_ptr<detail::Owner> whole) : raw_(part), owner_(std::move(whole)) {}
    Handle(Handle &&) noexcept = default;
    Handle &operator=(Handle &&) noexcept = default;
    const std::shared_ptr<detail::Owner> &owner() const noexcept { return owner_; }
    /** @endcond */

    /** The C handle, which this object still owns; null once it has been moved from. */
    C *get() const &noexcept { return owner_ ? raw_ : nullptr; }
    C *get() const && = delete; /**< It would dangle. */
    /** Holds @p object, such as the owner of borrowed memory, for as long as the C handle lives. */
    void keep(std::shared_ptr<const void> object)
    {
        if (owner_)
            owner_->kept.push_back(std::move(object));
    }

private:
    C *raw_;
    std::shared_ptr<detail::Owner> owner_;
};

/** A copy of what a ::ckpt_tensor says, without its data. */
struct TensorInfo {
    std::string name; /**< Its name. */
    ckpt_dtype dtype; /**< The type of its elements. */
    Shape shape;      /**< Its dimensions. */
    uint64_t bytes;   /**< Its row-major size. */

    /** Describes @p t. */
    explicit TensorInfo(const ckpt_tensor &t)
        : name(detail::text(t.name)), dtype(t.dtype), shape(t.shape, t.shape + t.rank),
          bytes(t.bytes)
    {}
};

/** A ::ckpt_dict to which nothing can be added. */
class DictView : public Handle<const ckpt_dict> {
public:
    using Handle::Handle;

    /** ckpt_dict_count(). */
    uint64_t size() const noexcept { return ckpt_dict_count(get()); }
    /** Every tensor, in order. */
    std::vector<TensorInfo> tensors() const
    {
        std::vector<TensorInfo> all;
        while (const ckpt_tensor *tensor = ckpt_dict_at(get(), all.size()))
            all.emplace_back(*tensor);
        return all;
    }
    /** ckpt_dict_find(). */
    std::optional<TensorInfo> find(std::string_view name) const
    {
        const ckpt_tensor *tensor = ckpt_dict_find(get(), detail::Text(name));
        return tensor ? std::optional(TensorInfo(*tensor)) : std::nullopt;
    }
    /** All the metadata. */
    std::map<std::string, std::string> metadata() const
    {
        std::map<std::string, std::string> all;
        for (uint64_t i = 0; const char *key = ckpt_dict_metadata_key(get(), i); i++)
            all.emplace(detail::text(key), detail::text(ckpt_dict_metadata(get(), key)));
        return all;
    }
};

/** Named tensors and metadata: a ::ckpt_dict. */
class Dict : public DictView {
public:
    /** An empty dict. */
    Dict() : Dict(ckpt_dict_new()) {}
    /** Takes over a dict that the C API made. */
    explicit Dict(ckpt_dict *made) : DictView(detail::Owned<ckpt_dict>(made, ckpt_dict_free)) {}

    using DictView::get;
    /** The C handle, for calls that change it. */
    ckpt_dict *get() &noexcept { return const_cast<ckpt_dict *>(DictView::get()); }

    /** Borrows a number as a scalar, or a contiguous container as a tensor of rank 1. */
    template <class Values, class = detail::Writable<Values>>
    void add(std::string_view name, Values &values)
    {
        if constexpr (std::is_arithmetic_v<Values>)
            add(name, dtype_of<Values>, {}, &values);
        else
            add(name, Shape{std::size(values)}, values);
    }
    /** Borrows a contiguous container, which must have the elements of @p shape and not move. */
    template <class Values, class = detail::Writable<Values>>
    void add(std::string_view name, const Shape &shape, Values &values)
    {
        auto *first = detail::elements(name, shape, values);
        add(name, dtype_of<std::remove_pointer_t<decltype(first)>>, shape, first);
    }
    /** Borrows memory, as ckpt_dict_add_tensor() does. Any @p strides are one per dimension. */
    void add(std::string_view name, ckpt_dtype dtype, const Shape &shape, void *data,
             const int64_t *strides = nullptr)
    {
        Sized<ckpt_tensor> tensor;
        tensor.data = data;
        tensor.strides = strides;
        insert(name, dtype, shape, tensor);
    }
    /** Adds a tensor that saves take from @p source and loads give to @p sink, if not empty. */
    void add(std::string_view name, ckpt_dtype dtype, const Shape &shape, Transfer source,
             Transfer sink)
    {
        Sized<ckpt_tensor> tensor;
        tensor.source = source ? detail::transfer<0> : nullptr;
        tensor.sink = sink ? detail::transfer<1> : nullptr;
        auto both = std::make_shared<detail::Transfers>(
            detail::Transfers{std::move(source), std::move(sink)});
        keep(both);
        tensor.context = both.get();
        insert(name, dtype, shape, tensor);
    }
    /** Adds a copy of a contiguous container, which may be constant or temporary. */
    template <class Values>
    void add_copy(std::string_view name, const Shape &shape, const Values &values)
    {
        using Element = std::decay_t<decltype(*std::data(values))>;
        Sized<ckpt_tensor> tensor;
        tensor.flags = CKPT_TENSOR_OWNED;
        tensor.data = const_cast<Element *>(detail::elements(name, shape, values));
        insert(name, dtype_of<Element>, shape, tensor);
    }

    /** The ckpt_tensor::data of @p name, whose dtype must be that of @p T unless that is `void`. */
    template <class T = void> T *data(std::string_view name) const &
    {
        const ckpt_tensor *tensor = ckpt_dict_find(get(), detail::Text(name));
        if (!tensor)
            throw Error(CKPT_NOT_FOUND, "there is no tensor \"" + std::string(name) + '"');
        if constexpr (!std::is_void_v<T>) {
            if (ckpt_dtype wanted = dtype_of<std::remove_const_t<T>>; tensor->dtype != wanted)
                throw Error(CKPT_MISMATCH, "tensor \"" + std::string(name) + "\" is " +
                                               ckpt_dtype_name(tensor->dtype) + ", not " +
                                               ckpt_dtype_name(wanted));
        }
        return static_cast<T *>(tensor->data);
    }
    template <class T = void> T *data(std::string_view) const && = delete; /**< It would dangle. */

    /** ckpt_dict_set_metadata(). */
    void set_metadata(std::string_view key, std::string_view value)
    {
        call(ckpt_dict_set_metadata, get(), detail::Text(key), detail::Text(value));
    }
    /** ckpt_dict_save(). */
    void save(const Path &path, const Options &options = {}) const
    {
        call(ckpt_dict_save, get(), path.c_str(), detail::bind(options).get());
    }

private:
    void insert(std::string_view name, ckpt_dtype dtype, const Shape &shape, ckpt_tensor tensor)
    {
        detail::Text spelled(name);
        tensor.name = spelled;
        tensor.dtype = dtype;
        tensor.rank = static_cast<uint32_t>(shape.size());
        tensor.shape = shape.data();
        call(ckpt_dict_add_tensor, get(), &tensor);
    }
};

/** What a restore made of each name: a ::ckpt_report. */
struct Report {
    std::vector<TensorInfo> loaded;     /**< ::CKPT_LOADED. */
    std::vector<TensorInfo> missing;    /**< ::CKPT_MISSING. */
    std::vector<TensorInfo> unexpected; /**< ::CKPT_UNEXPECTED. */
};

/** An open file, sharded model or checkpoint item: a ::ckpt_reader. */
class Reader : public Handle<ckpt_reader> {
public:
    using Handle::Handle;
    /** ckpt_reader_open(). */
    explicit Reader(const Path &path, const Options &options = {})
        : Handle(ckpt_reader_free, ckpt_reader_open, path, detail::bind(options))
    {}

    /** ckpt_reader_contents(). */
    DictView contents() const { return {ckpt_reader_contents(get()), owner()}; }
    /** ckpt_reader_load(). */
    Dict load() const
    {
        return Dict(detail::make(ckpt_dict_free, ckpt_reader_load, get()).release());
    }
    /** ckpt_reader_read(). */
    void read(const Dict &targets) const { call(ckpt_reader_read, get(), targets.get()); }
    /** ckpt_reader_restore(). */
    Report restore(const Dict &targets, const RestoreRules &rules = {}) const
    {
        auto report =
            detail::make(ckpt_report_free, ckpt_reader_restore, get(), targets.get(), &rules);
        auto list = [&](ckpt_outcome outcome) {
            return DictView(ckpt_report_tensors(report.get(), outcome), owner()).tensors();
        };
        return {list(CKPT_LOADED), list(CKPT_MISSING), list(CKPT_UNEXPECTED)};
    }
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
    /** Its folder. */
    Path path() const { return info().path; }
    /** Its metrics. */
    std::map<std::string, double> metrics() const
    {
        std::map<std::string, double> all;
        for (uint32_t i = 0; i < info().metric_count; i++)
            all.emplace(detail::text(info().metric_names[i]), info().metric_values[i]);
        return all;
    }
    /** ckpt_checkpoint_open_item(). */
    Reader item(std::string_view name) const
    {
        return Reader(
            detail::make(ckpt_reader_free, ckpt_checkpoint_open_item, get(), detail::Text(name)),
            owner());
    }
    /** The path of an attached file, after ckpt_checkpoint_verify_file(). */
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

/** A folder of checkpoints: a ::ckpt_run. */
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
        call(ckpt_run_export, get(), step, destination.c_str(), &options);
    }
    /** ckpt_run_list(). */
    Plan list() const { return plan(detail::make(ckpt_plan_free, ckpt_run_list, get())); }
    /** ckpt_run_prune(). */
    Plan prune(const Policy &overrides = {}, uint32_t flags = 0)
    {
        return plan(detail::make(ckpt_plan_free, ckpt_run_prune, get(), &overrides, flags));
    }

private:
    static Handle open(const Path &path, const RunOptions &options)
    {
        auto io = detail::bind(options.io);
        ckpt_run_options raw = options;
        raw.policy = &options.policy;
        raw.io = io.get();
        const char *folder = path.empty() ? nullptr : path.c_str();
        return Handle(detail::make(ckpt_run_free, ckpt_run_open, folder, &raw), io);
    }
    std::optional<Checkpoint> checkpoint(detail::Owned<ckpt_checkpoint> found) const
    {
        return found ? std::optional(Checkpoint(std::move(found), owner())) : std::nullopt;
    }
    Plan plan(detail::Owned<ckpt_plan> made) const
    {
        Handle<ckpt_plan> whole(std::move(made), owner());
        Plan all;
        while (const ckpt_verdict *line = ckpt_plan_at(whole.get(), all.size()))
            all.push_back(
                {{line->checkpoint, whole.owner()}, line->action, line->reason, line->bytes_freed});
        return all;
    }
};

} // namespace ckpt

#endif

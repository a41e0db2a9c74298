/**
 * @file handle.hpp
 * @brief Calling the C API from C++: errors, options, callbacks and ownership.
 */
#ifndef LIBCKPT_HANDLE_HPP
#define LIBCKPT_HANDLE_HPP

#if defined(__GNUC__) && !defined(__cpp_exceptions) && !defined(__EXCEPTIONS)
#error "libckpt.hpp reports failures by exceptions; with -fno-exceptions, use the C API, libckpt.h"
#endif

#include <libckpt.h>

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/** The C++ API. */
namespace ckpt {

using Path = std::filesystem::path; /**< A file or folder, or its URL. */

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

/**
 * A struct of the C API, all defaults, with its `size` set. Its `const char *` fields are read when
 * it is passed to a call.
 */
template <class Struct> struct Sized : Struct {
    Sized() : Struct() { this->size = sizeof(Struct); }
};

/** ::ckpt_options, with closures for callbacks. */
struct Options : Sized<ckpt_options> {
    /** By default, ckpt_log_stderr(). What it throws is rethrown once the call has done its work.
     */
    std::function<void(int32_t level, std::string_view message)> log;
    /** Optional. Throwing cancels the call. */
    std::function<void(uint64_t done, uint64_t total)> progress;
};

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
template <class C> using Owned = std::unique_ptr<C, void (*)(C *)>;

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

// An argument in the C API's encoding, in which U+0000 does not end a string.
struct Text {
    std::string encoded;
    explicit Text(std::string_view text)
        : encoded(replace(std::string(text), {"\0", 1}, "\xC0\x80"))
    {}
    operator const char *() const { return encoded.c_str(); }
};

// The same for a list of them, which ends with a null.
class TextList {
public:
    explicit TextList(const std::vector<std::string> &texts) : texts_(texts.begin(), texts.end())
    {
        pointers_.assign(texts_.begin(), texts_.end());
        pointers_.push_back(nullptr);
    }
    TextList(const TextList &) = delete;
    TextList &operator=(const TextList &) = delete;
    operator const char * const *() const { return pointers_.data(); }

private:
    std::vector<Text> texts_;
    std::vector<const char *> pointers_;
};

inline std::string text(const char *encoded) { return replace(encoded, "\xC0\x80", {"\0", 1}); }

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
    else if (!raw.log)
        raw.log = ckpt_log_stderr;
    if (options.progress)
        raw.progress = [](void *self, uint64_t done, uint64_t total) {
            return guard([&] { static_cast<Options *>(self)->progress(done, total); });
        };
    return bound;
}

struct Owner {
    std::vector<std::shared_ptr<const void>> kept;
    std::shared_ptr<const void> handle; // Last, so that it is freed before what it needs.
};

} // namespace detail
/** @endcond */

/**
 * Calls a C @p function with these @p arguments and a ::ckpt_error. It throws the first exception
 * that a closure threw meanwhile, or else an Error if the function failed. In a C function that is
 * called directly, a closure's exception is lost, and a call that it stops gives ::CKPT_CANCELLED.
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

} // namespace ckpt

#endif

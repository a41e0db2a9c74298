/**
 * @file reader.hpp
 * @brief Reading files and restoring from them, for C++.
 */
#ifndef LIBCKPT_READER_HPP
#define LIBCKPT_READER_HPP

#include <libckpt/dict.hpp>

#include <forward_list>

namespace ckpt {

/** ::ckpt_restore_rules, with C++ values in place of its pointers. */
struct RestoreRules : Sized<ckpt_restore_rules> {
    std::vector<std::string> skip;             /**< Patterns of names to leave out. */
    std::vector<std::string> only;             /**< If any, patterns of the names to keep. */
    std::map<std::string, std::string> rename; /**< Patterns, and what replaces that part. */
    std::vector<std::string> resize;           /**< Patterns of targets that may be larger. */
    std::map<std::string, std::vector<int64_t>> remap; /**< Patterns, and their stored rows. */
    std::string base_prefix; /**< A prefix that either side may lack, unless empty. */
};

/** @cond */
namespace detail {

// The C form of some rules, which borrows their rows.
class BoundRules {
public:
    explicit BoundRules(const RestoreRules &rules) : raw_(rules)
    {
        std::vector<std::string> pairs;
        for (const auto &[from, to] : rules.rename)
            pairs.insert(pairs.end(), {from, to});
        raw_.skip = list(rules.skip);
        raw_.only = list(rules.only);
        raw_.rename = list(pairs);
        raw_.resize = list(rules.resize);
        for (const auto &[pattern, rows] : rules.remap)
            raw_.remap = &remaps_.emplace_front(ckpt_remap{sizeof(ckpt_remap), 0, encode(pattern),
                                                           rows.size(), rows.data(), raw_.remap});
        raw_.base_prefix = rules.base_prefix.empty() ? nullptr : encode(rules.base_prefix);
    }
    BoundRules(const BoundRules &) = delete;
    BoundRules &operator=(const BoundRules &) = delete;
    operator const ckpt_restore_rules *() const { return &raw_; }

private:
    const char *encode(const std::string &text) { return texts_.emplace_front(text); }
    const char *const *list(const std::vector<std::string> &texts)
    {
        return lists_.emplace_front(texts);
    }

    ckpt_restore_rules raw_;
    std::forward_list<Text> texts_;
    std::forward_list<TextList> lists_;
    std::forward_list<ckpt_remap> remaps_;
};

} // namespace detail
/** @endcond */

/** What a restore did with each name: a ::ckpt_report. */
struct Report {
    std::vector<TensorInfo> loaded;     /**< ::CKPT_OUTCOME_LOADED. */
    std::vector<TensorInfo> missing;    /**< ::CKPT_OUTCOME_MISSING. */
    std::vector<TensorInfo> unexpected; /**< ::CKPT_OUTCOME_UNEXPECTED. */
    std::vector<TensorInfo> skipped;    /**< ::CKPT_OUTCOME_SKIPPED. */
    std::vector<TensorInfo> resized;    /**< ::CKPT_OUTCOME_RESIZED. */
    std::vector<TensorInfo> cast;       /**< ::CKPT_OUTCOME_CAST. */
    std::vector<std::string> unmatched; /**< The patterns that matched nothing. */
    std::string table;                  /**< ckpt_report_table(). */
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
        auto report = detail::make(ckpt_report_free, ckpt_reader_restore, get(), targets.get(),
                                   detail::BoundRules(rules));
        auto list = [&](ckpt_outcome outcome) {
            return DictView(ckpt_report_tensors(report.get(), outcome), owner()).tensors();
        };
        std::vector<std::string> unmatched;
        while (const char *pattern = ckpt_report_unmatched(report.get(), unmatched.size()))
            unmatched.push_back(detail::text(pattern));
        return {list(CKPT_OUTCOME_LOADED),     list(CKPT_OUTCOME_MISSING),
                list(CKPT_OUTCOME_UNEXPECTED), list(CKPT_OUTCOME_SKIPPED),
                list(CKPT_OUTCOME_RESIZED),    list(CKPT_OUTCOME_CAST),
                std::move(unmatched),          detail::text(ckpt_report_table(report.get()))};
    }
};

} // namespace ckpt

#endif

/**
 * @file torch_optimizer.hpp
 * @brief For libckpt_torch.hpp: an optimizer's state, matched to its parameters by name.
 */
#ifndef LIBCKPT_TORCH_OPTIMIZER_HPP
#define LIBCKPT_TORCH_OPTIMIZER_HPP

#include <libckpt/torch_nested.hpp>

#include <torch/nn/module.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <functional>
#include <sstream>

/** @cond */
namespace ckpt::detail::libtorch {

// Changes the live object, and returns a warning or "".
using Commit = std::function<std::string()>;

// What the modules of a state call their parameters. It is recorded as Python records it: a line
// for each name, of the parameter's number, the item and the name, with tabs between them.
class Names {
public:
    static constexpr const char *key = "libckpt.parameters";

    void add(const std::string &item, const torch::nn::Module &module)
    {
        for (const auto &entry : module.named_parameters()) {
            std::string name = item + '\t' + entry.key();
            parameters_.emplace(name, entry.value().unsafeGetTensorImpl());
            names_.emplace(entry.value().unsafeGetTensorImpl(), name);
        }
    }
    std::string record(const std::vector<at::Tensor> &parameters) const
    {
        std::string lines;
        for (size_t i = 0; i < parameters.size(); i++) {
            auto [name, end] = names_.equal_range(parameters[i].unsafeGetTensorImpl());
            for (; name != end; ++name)
                lines += std::to_string(i) + '\t' + name->second + '\n';
        }
        return lines;
    }
    // The position in `live` of each saved parameter. Those without a name keep their order.
    std::vector<size_t> match(const Stored &stored, const std::vector<at::Tensor> &live) const
    {
        const size_t count = live.size();
        std::map<const void *, size_t> position_of;
        for (size_t i = 0; i < count; i++)
            position_of[live[i].unsafeGetTensorImpl()] = i;
        std::vector<size_t> positions(count, count);
        std::vector<bool> taken(count);
        std::istringstream lines(stored.metadata(key));
        size_t number = 0;
        for (std::string name; lines >> number && std::getline(lines.ignore(), name);) {
            auto named = parameters_.find(name);
            if (named == parameters_.end() || number >= count)
                continue;
            auto found = position_of.find(named->second);
            if (found == position_of.end() ||
                (positions[number] != found->second &&
                 (positions[number] != count || taken[found->second])))
                throw Error(CKPT_MISMATCH, stored.root().where +
                                               " was saved with the parameter \"" +
                                               name.replace(name.find('\t'), 1, ".") +
                                               "\"; give it the same parameters as before");
            taken[positions[number] = found->second] = true;
        }
        size_t next = 0;
        for (size_t &position : positions) {
            for (; position == count; next++)
                position = taken[next] ? count : next;
        }
        return positions;
    }

private:
    std::map<std::string, const void *> parameters_;
    std::multimap<const void *, std::string> names_;
};

// An optimizer in the form of Python's state_dict(), which numbers the parameters of all groups.
template <class Options, class Moments> struct Optimizer {
    static constexpr bool is_sgd = std::is_same_v<Options, torch::optim::SGDOptions>;
    static constexpr const char *rate_key = "libckpt.default_lr";
    torch::optim::Optimizer &live;

    template <class Visit> static void each_option(Options &options, Visit visit)
    {
        visit("lr", options.lr());
        visit("weight_decay", options.weight_decay());
        visit("maximize", Fixed{false});
        if constexpr (is_sgd) {
            visit("momentum", options.momentum());
            visit("dampening", options.dampening());
            visit("nesterov", options.nesterov());
        } else {
            visit("betas", options.betas());
            visit("eps", options.eps());
            visit("amsgrad", options.amsgrad());
            visit("decoupled_weight_decay",
                  Fixed{std::is_same_v<Options, torch::optim::AdamWOptions>});
        }
    }
    template <class Visit> static void each_moment(Moments &moments, Visit visit)
    {
        if constexpr (is_sgd) {
            visit("momentum_buffer", moments.momentum_buffer());
        } else {
            visit("step", moments.step());
            visit("exp_avg", moments.exp_avg());
            visit("exp_avg_sq", moments.exp_avg_sq());
            visit("max_exp_avg_sq", moments.max_exp_avg_sq());
        }
    }
    std::vector<at::Tensor> parameters() const
    {
        std::vector<at::Tensor> all;
        for (const auto &group : live.param_groups())
            all.insert(all.end(), group.params().begin(), group.params().end());
        return all;
    }

    // The constructor's rate, which no schedule moves.
    std::string default_rate() const
    {
        std::ostringstream text;
        text.imbue(std::locale::classic());
        text << live.defaults().get_lr();
        return text.str();
    }

    Dict borrow(const Names &names) const
    {
        Writer out;
        out.nest(CKPT_NODE_DICT, "", [&] {
            out.nest(CKPT_NODE_DICT, "state", [&] { write_moments(out); });
            out.nest(CKPT_NODE_LIST, "param_groups", [&] { write_groups(out); });
        });
        Dict flat = out.flatten();
        flat.set_metadata(Names::key, names.record(parameters()));
        flat.set_metadata(rate_key, default_rate());
        return flat;
    }
    void write_moments(Writer &out) const
    {
        std::vector<at::Tensor> all = parameters();
        for (size_t i = 0; i < all.size(); i++) {
            auto found = live.state().find(all[i].unsafeGetTensorImpl());
            if (found == live.state().end())
                continue;
            out.nest(CKPT_NODE_DICT, std::to_string(i), [&] {
                each_moment(dynamic_cast<Moments &>(*found->second),
                            [&](const char *key, const auto &value) { out.put(key, value); });
            });
        }
    }
    void write_groups(Writer &out) const
    {
        int64_t next = 0;
        for (auto &group : live.param_groups()) {
            out.nest(CKPT_NODE_DICT, "", [&] {
                each_option(dynamic_cast<Options &>(group.options()),
                            [&](const char *key, const auto &value) { out.put(key, value); });
                out.nest(CKPT_NODE_LIST, "params", [&] {
                    for (size_t i = 0; i < group.params().size(); i++)
                        out.put("", next++);
                });
            });
        }
    }

    Commit prepare(const Stored &stored, const Names &names) const
    {
        const Value &saved_groups = stored.root().at("param_groups");
        std::vector<const Value *> group_of; // By a parameter's saved number.
        std::vector<at::Tensor> known = parameters(), numbered;
        for (const Value &group : saved_groups.children)
            group_of.insert(group_of.end(), group.at("params").length(), &group);
        saved_groups.require(group_of.size() == known.size() && saved_groups.length(),
                             std::to_string(known.size()) + " parameters");
        std::vector<const Value *> sources(known.size()); // The same, by its live position.
        for (size_t position : names.match(stored, known)) {
            sources[position] = group_of[numbered.size()];
            numbered.push_back(known[position]);
        }
        auto groups = read_groups(saved_groups, sources);
        auto moments = read_moments(stored, numbered);
        return [&optimizer = live, groups, moments, warning = rate_warning(stored, groups)] {
            for (size_t i = 0; i < groups.size(); i++)
                dynamic_cast<Options &>(optimizer.param_groups()[i].options()) = groups[i];
            optimizer.state().clear();
            for (const auto &[parameter, its] : moments)
                optimizer.state()[parameter] = std::make_unique<Moments>(its);
            return warning;
        };
    }
    std::string rate_warning(const Stored &stored, const std::vector<Options> &groups) const
    {
        std::string before = stored.metadata(rate_key);
        auto is_overridden = [&](const Options &each) {
            return each.lr() != live.defaults().get_lr();
        };
        if (before.empty() || before == default_rate() ||
            !std::all_of(groups.begin(), groups.end(), is_overridden))
            return "";
        return stored.root().where + " is now built with lr=" + default_rate() +
               " (before: " + before +
               "), but goes on with what was saved; to change an option, set it after resume()";
    }
    std::vector<Options> read_groups(const Value &saved,
                                     const std::vector<const Value *> &sources) const
    {
        std::vector<Options> all;
        auto next = sources.begin();
        for (auto &group : live.param_groups()) {
            size_t same_place = std::min(all.size(), saved.children.size() - 1);
            const Value &from = group.params().empty() ? saved.children[same_place] : **next;
            for (size_t i = 0; i < group.params().size(); i++)
                from.require(*next++ == &from,
                             "all the parameters of group " + std::to_string(all.size()));
            all.push_back(dynamic_cast<Options &>(group.options()));
            each_option(all.back(), [&](const char *key, auto &&option) {
                if constexpr (!std::is_same_v<decltype(option), Fixed &&>)
                    from.at(key).get(option);
                else if (const Value *given = from.find(key))
                    given->require(given->node.truth == option.value,
                                   option.value ? "true" : "false");
            });
        }
        return all;
    }
    std::map<void *, Moments> read_moments(const Stored &stored,
                                           const std::vector<at::Tensor> &known) const
    {
        std::map<void *, Moments> all;
        const Value &saved = stored.root().at("state");
        saved.require(saved.node.kind == CKPT_NODE_DICT, "a dict");
        for (const Value &from : saved.children) {
            bool numbered = from.node.key_kind == CKPT_NODE_INTEGER;
            size_t index = numbered ? std::strtoull(from.node.key, nullptr, 10) : known.size();
            from.require(index < known.size(), "a parameter's number");
            if (from.children.empty()) // Python's defaultdict makes these on a lookup.
                continue;
            each_moment(all[known[index].unsafeGetTensorImpl()], [&](const char *key, auto &field) {
                if constexpr (!std::is_same_v<decltype(field), at::Tensor &>)
                    from.at(key).get(field);
                else if (key != std::string_view("max_exp_avg_sq") || from.find(key))
                    field = stored.tensor(from.at(key), known[index]);
            });
        }
        return all;
    }
};

} // namespace ckpt::detail::libtorch
/** @endcond */

#endif

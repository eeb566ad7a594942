// These are the nanobind bindings of the module transformers_cfg._kernel. Its types are declared in
// transformers_cfg/_kernel.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "masks/logits.hpp"
#include "python/batch.hpp"
#include "python/buffer.hpp"
#include "terms/string_table.hpp"
#include "terms/tagged_text.hpp"

namespace nb = nanobind;
using namespace cfg;

namespace {

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

uint32_t add(Program& program, Node node) {
  for (uint32_t part : node.parts)
    if (part >= program.nodes.size()) throw nb::index_error("no such node");
  program.nodes.push_back(std::move(node));
  return static_cast<uint32_t>(program.nodes.size() - 1);
}

uint32_t add_automaton(Program& program, std::shared_ptr<const LazyAutomaton> automaton) {
  return add(program, Node{.op = Op::automaton, .automaton = std::move(automaton)});
}

uint32_t add_strings(Program& program, nb::list values) {
  std::vector<std::string_view> strings;
  for (nb::handle value : values) strings.push_back(view(nb::cast<nb::bytes>(value)));
  return add_automaton(program, StringTable::of_strings(strings));
}

uint32_t add_tagged(Program& program, nb::bytes text,
                    const std::vector<std::pair<nb::bytes, nb::bytes>>& pairs) {
  std::vector<TaggedText::Tag> tags;
  for (auto& [opening, closing] : pairs)
    tags.push_back({std::string(view(opening)), std::string(view(closing))});
  return add_automaton(program,
                       std::make_shared<TaggedText>(std::string(view(text)), std::move(tags)));
}

using Clauses = std::vector<uint32_t>;
using SlotFields =
    std::tuple<std::vector<std::pair<nb::bytes, Clauses>>, bool, uint32_t, Clauses, bool>;

uint32_t add_unordered(Program& program, std::vector<uint32_t> parts,
                       const std::vector<SlotFields>& slots, uint32_t min, uint32_t max,
                       uint32_t clauses, bool distinct, bool is_set, bool is_compared,
                       bool is_python, nb::bytes delimiters) {
  auto layout = std::make_shared<Layout>(
      Layout{{}, min, max, clauses, distinct, is_set, is_compared, is_python});
  layout->delimiters.add(view(delimiters));
  auto checked = [&](const Clauses& numbers) {
    if (std::ranges::any_of(numbers, [&](uint32_t number) { return number >= clauses; }))
      throw nb::index_error("no such clause");
    return numbers;
  };
  for (auto& [options, required, order, absence_satisfies, is_open] : slots) {
    Slot& slot =
        layout->slots.emplace_back(Slot{{}, required, order, checked(absence_satisfies), is_open});
    for (auto& [literal, satisfies] : options)
      slot.options.push_back({std::string(view(literal)), checked(satisfies)});
  }
  size_t terms = 0;
  layout->for_each_term([&](Term*) { ++terms; });
  if (terms != parts.size()) throw nb::index_error("the parts do not fit the slots");
  return add(program, Node{.op = Op::unordered, .parts = std::move(parts), .layout = layout});
}

uint32_t add_document(Program& program, uint32_t body, std::string unit, uint32_t tab_width) {
  if (unit != " " && unit != "\t") throw nb::value_error("only a space or a tab can indent");
  return add(program, {.op = Op::document, .parts = {body}, .max = tab_width, .text = unit});
}

void bind_program(nb::module_& module) {
  using Parts = std::vector<uint32_t>;
  module.attr("UNBOUNDED") = unbounded;
  nb::class_<Program>(module, "Program")
      .def(nb::init<>())
      .def("text",
           [](Program& p, nb::bytes text) {
             return add(p, {.op = Op::text, .text = std::string(view(text))});
           })
      .def("characters",
           [](Program& p, utf8::Ranges ranges) {
             return add(p, {.op = Op::characters, .ranges = std::move(ranges)});
           })
      .def("token", [](Program& p, uint32_t n) { return add(p, {.op = Op::token, .min = n}); })
      .def("embedded",
           [](Program& p, uint32_t n) { return add(p, {.op = Op::embedded, .min = n}); })
      .def("sequence", [](Program& p, Parts v) { return add(p, {Op::sequence, std::move(v)}); })
      .def("choice", [](Program& p, Parts v) { return add(p, {Op::choice, std::move(v)}); })
      .def("repeat", [](Program& p, uint32_t body, uint32_t min,
                        uint32_t max) { return add(p, {Op::repeat, {body}, min, max}); })
      .def("intersection",
           [](Program& p, uint32_t a, uint32_t b) { return add(p, {Op::intersection, {a, b}}); })
      .def("difference",
           [](Program& p, uint32_t a, uint32_t b) { return add(p, {Op::difference, {a, b}}); })
      .def("strings", add_strings)
      .def("span",
           [](Program& p, nb::bytes t) { return add_automaton(p, StringTable::of_spans(view(t))); })
      .def("tagged", add_tagged)
      .def("unordered", add_unordered)
      .def("indentation", [](Program& p) { return add(p, {Op::indentation}); })
      .def("block", [](Program& p, uint32_t body,
                       uint32_t hang) { return add(p, {Op::block, {body}, hang}); })
      .def("document", add_document)
      .def("rule", [](Program& p) { return add(p, {Op::rule}); })
      .def("define", [](Program& p, uint32_t rule, uint32_t body) {
        if (p.nodes.at(rule).op != Op::rule || body >= p.nodes.size())
          throw nb::index_error("no such rule or body");
        p.nodes[rule].parts = {body};
      });
}

// The constructors build their objects at once, so that they are the ones to report a limit.
std::shared_ptr<GrammarHandle> make_grammar(Program& program, uint32_t start,
                                            std::vector<std::shared_ptr<GrammarHandle>> embedded) {
  if (start >= program.nodes.size()) throw nb::index_error("no such node");
  program.start = start;
  program.flatten_choices();
  EnginePool::get().make_room();
  auto handle = std::make_shared<GrammarHandle>(std::exchange(program, {}), std::move(embedded));
  with_object(*handle, [](Grammar&) {});
  return handle;
}

void bind_grammar(nb::module_& module) {
  using Self = GrammarHandle&;
  nb::class_<GrammarHandle>(module, "Grammar")
      .def(nb::new_(&make_grammar))
      .def_prop_ro("has_sentences",
                   [](Self self) { return with_object(self, &Grammar::has_sentences); })
      .def("accepts",
           [](Self self, nb::bytes text) {
             return with_object(self, &Grammar::accepts, view(text));
           })
      .def("viable_length", [](Self self, nb::bytes text) {
        return with_object(self, &Grammar::viable_length, view(text));
      });
}

VocabularyHandle make_vocabulary(nb::list token_bytes, nb::list opening_bytes,
                                 const std::vector<uint32_t>& special, std::vector<uint32_t> ends) {
  auto strings_of = [](nb::list items) {
    std::vector<std::string> strings;
    strings.reserve(items.size());
    for (nb::handle item : items)
      strings.emplace_back(item.is_none() ? "" : view(nb::cast<nb::bytes>(item)));
    return strings;
  };
  std::vector<std::string> bytes = strings_of(token_bytes), opening = strings_of(opening_bytes);
  if (!opening.empty()) opening.resize(bytes.size());
  std::vector<Role> roles;
  for (nb::handle item : token_bytes)
    roles.push_back(item.is_none() ? Role::unnamed : nb::len(item) ? Role::text : Role::empty);
  for (uint32_t id : special) roles.at(id) = Role::special;
  auto table = std::make_shared<TokenTable>(std::move(roles), std::move(bytes), std::move(opening));
  return {std::make_shared<Vocabulary>(std::move(table), std::move(ends)),
          std::make_shared<PerEngine<Maskers>>()};
}

VocabularyHandle with_end_tokens(const VocabularyHandle& self, std::vector<uint32_t> ends) {
  return {std::make_shared<Vocabulary>(self.vocabulary->table(), std::move(ends)), self.maskers};
}

std::shared_ptr<LanguageHandle> make_language(
    std::shared_ptr<GrammarHandle> grammar, const VocabularyHandle& vocabulary,
    std::vector<std::pair<decltype(TokenReference::Description::ids), bool>> sets) {
  std::vector<TokenReference::Description> references;
  for (auto& [ids, negated] : sets) references.push_back({std::move(ids), negated});
  auto handle =
      std::make_shared<LanguageHandle>(std::move(grammar), vocabulary, std::move(references));
  with_object(*handle, [](Language&) {});
  return handle;
}

// Returns 0 if `budget` is large enough, and otherwise the smallest token budget that is.
uint32_t budget_needed(Language& language, uint32_t budget) {
  if (language.budget().fits(language.start(), budget)) return 0;
  uint32_t least = language.budget().min_budget(language.start());
  return least <= budget ? 0 : least;
}

void bind_language(nb::module_& module) {
  nb::class_<VocabularyHandle>(module, "Vocabulary")
      .def(nb::new_(&make_vocabulary))
      .def("with_end_tokens", with_end_tokens);

  using Self = LanguageHandle&;
  nb::class_<LanguageHandle>(module, "Language")
      .def(nb::new_(&make_language))
      .def_prop_ro("has_sentences",
                   [](Self self) { return with_object(self, &Language::has_sentences); })
      .def("budget_needed",
           [](Self self, uint32_t budget) { return with_object(self, budget_needed, budget); });
}

bool fill_bitmask(MatcherHandle& self, nb::handle array) {
  Buffer out(array, "the bitmask");
  out.require(1, /*writable=*/true);
  return self.call(&Matcher::fill, out.words(0, self.words()));
}

// A tuple keeps the matchers alive while other threads run.
void fill_bitmasks(nb::tuple matchers, nb::handle array, size_t threads) {
  Buffer out(array, "the bitmask");
  out.require(2, /*writable=*/true);
  if (out.extent(0) != matchers.size())
    throw std::invalid_argument("the bitmask has " + std::to_string(out.extent(0)) + " rows for " +
                                std::to_string(matchers.size()) +
                                " matchers; give one row for each");
  std::vector<Row> rows;
  for (nb::handle item : matchers) {
    MatcherHandle& matcher = nb::cast<MatcherHandle&>(item);
    rows.push_back({&matcher, out.words(rows.size(), matcher.words())});
  }
  const std::optional<RowFailure> failure = fill_batch(rows, threads);
  try {
    if (failure) std::rethrow_exception(failure->error);
  } catch (const LimitExceeded& fault) {
    throw LimitExceeded(fault.limit, "row " + std::to_string(failure->row) + ": " + fault.what());
  }
}

std::vector<uint32_t> allowed_tokens(MatcherHandle& self) {
  std::vector<uint32_t> mask(self.words()), ids;
  self.call(&Matcher::fill, Bitmask(mask));
  for_each_allowed(mask, [&](uint32_t token) { ids.push_back(token); });
  return ids;
}

// Converts any integer, including NumPy's and torch's. A value that is too large is clipped, and
// the caller then rejects it as out of range.
int64_t clipped(nb::handle integer) {
  Py_ssize_t value = PyNumber_AsSsize_t(integer.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

void rollback(MatcherHandle& self, nb::handle tokens) {
  int64_t count = clipped(tokens);
  if (count < 0 || !self.call(&Matcher::rollback, static_cast<size_t>(count)))
    throw std::invalid_argument("cannot roll back " + std::to_string(count) +
                                " tokens: the matcher has read " +
                                std::to_string(self.call(&Matcher::length)));
}

void bind_matcher(nb::module_& module) {
  using Self = MatcherHandle&;
  nb::class_<MatcherHandle>(module, "Matcher")
      .def(nb::init<std::shared_ptr<LanguageHandle>, uint32_t>())
      .def("fill_bitmask", fill_bitmask, nb::arg().none())
      .def("allowed_tokens", allowed_tokens)
      .def("advance",
           [](Self self, nb::handle token) { return self.call(&Matcher::advance, clipped(token)); })
      .def("fork", &MatcherHandle::fork)
      .def("enable_reserve", [](Self self) { self.call(&Matcher::enable_reserve); })
      .def("disable_budget", [](Self self) { self.call(&Matcher::disable_budget); })
      .def("rollback", rollback)
      .def_prop_ro("is_complete", [](Self self) { return self.call(&Matcher::is_complete); })
      .def("is_complete_with",
           [](Self self, nb::bytes text) {
             return self.call(&Matcher::is_complete_with, view(text));
           })
      .def("narrowed_lengths", [](Self self) { return self.call(&Matcher::narrowed_lengths); })
      .def("alternatives",
           [](Self self, nb::bytes wanted, size_t most) {
             nb::list found;
             for (auto& [text, is_end] : self.call(&Matcher::alternatives, view(wanted), most))
               found.append(nb::make_tuple(nb::bytes(text.data(), text.size()), is_end));
             return found;
           })
      .def("forced_text", [](Self self, size_t most) {
        std::string text = self.call(&Matcher::forced_text, most);
        return nb::bytes(text.data(), text.size());
      });
}

// Applies one mask to each row of logits, which are passed as integers of the same width. Returns
// the rows in which no token is left.
std::vector<size_t> mask_logits(nb::handle logits_array, nb::handle masks_array,
                                nb::handle out_array, int64_t minus_infinity) {
  Buffer logits(logits_array, "logits"), masks(masks_array, "masks"), out(out_array, "out");
  logits.require(2, /*writable=*/false);
  masks.require(2, /*writable=*/false);
  out.require(2, /*writable=*/true);
  size_t rows = logits.extent(0), width = logits.extent(1), size = logits.item_size();
  if (out.extent(0) != rows || out.extent(1) != width || out.item_size() != size ||
      masks.extent(0) != rows || (size != 2 && size != 4 && size != 8) ||
      logits.row(0) == out.row(0))
    throw std::invalid_argument("logits and out must be two arrays of one kind, with a mask a row");
  std::vector<size_t> fully_masked;
  for (size_t i = 0; i < rows; ++i)
    if (!mask_row(logits.row(i), out.row(i), width, size, masks.words(i, 0), minus_infinity))
      fully_masked.push_back(i);
  return fully_masked;
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const LimitExceeded& fault) {
    auto from = [](const char* module) { return nb::module_::import_(module); };
    nb::object error =
        fault.limit ? from("transformers_cfg._limits").attr("over_limit")(fault.limit, fault.what())
                    : from("transformers_cfg._errors").attr("GrammarError")(fault.what());
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

void bind_engine(nb::module_& module) {
  static EnginePool& pool = EnginePool::get();
  module.def("set_limits",
             [](size_t cache_bytes, uint64_t step_work, uint64_t step_bytes, uint64_t live_bytes) {
               pool.cache_bytes = cache_bytes;
               pool.limits = {step_work, step_bytes, live_bytes};
             });
  module.def(
      "tune",
      [](uint32_t light_frontier, int wide_term, uint32_t split_work) {
        pool.tuning = {light_frontier, wide_term, split_work};
        pool.for_each_engine([](Engine& engine) { engine.store.collect(0); });
      },
      nb::arg("light_frontier") = Tuning().light_frontier,
      nb::arg("wide_term") = Tuning().wide_term, nb::arg("split_work") = Tuning().split_work);
  module.def("term_count", [] {
    size_t count = 0;
    pool.for_each_engine([&](Engine& engine) { count += engine.store.term_count(); });
    return count;
  });

  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { pool.keep_gil_from_now_on(); }));
  if (nb::module_ os = nb::module_::import_("os"); nb::hasattr(os, "register_at_fork"))
    os.attr("register_at_fork")(
        nb::arg("before") = nb::cpp_function([] { pool.before_fork(); }),
        nb::arg("after_in_parent") = nb::cpp_function([] { pool.after_fork_in_parent(); }),
        nb::arg("after_in_child") = nb::cpp_function([] { pool.after_fork_in_child(); }));
}

}  // namespace

NB_MODULE(_kernel, module) {
  // Programs commonly end with grammars still alive in module globals.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_program(module);
  bind_grammar(module);
  bind_language(module);
  bind_matcher(module);
  bind_engine(module);
  module.def("fill_bitmasks", fill_bitmasks, nb::arg(), nb::arg().none(), nb::arg());
  module.def("mask_logits", mask_logits);
}

// The module transformers_cfg._kernel. Every call holds the GIL, which is the engine's lock.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings_buffer.hpp"
#include "limits.hpp"
#include "logits.hpp"
#include "matcher.hpp"
#include "string_table.hpp"
#include "tagged_text.hpp"

namespace nb = nanobind;
using namespace cfg;

namespace {

// Never destroyed, since Python objects that hold terms may outlive the module.
Engine& engine() {
  static Engine* shared = new Engine;
  return *shared;
}

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

uint32_t add(Program& program, Node node) {
  for (uint32_t part : node.parts)
    if (part >= program.nodes.size()) throw nb::index_error("no such node");
  program.nodes.push_back(std::move(node));
  return static_cast<uint32_t>(program.nodes.size() - 1);
}

uint32_t add_machine(Program& program, std::shared_ptr<const Machine> machine) {
  return add(program, Node{.op = Op::machine, .machine = std::move(machine)});
}

uint32_t add_strings(Program& program, nb::list values) {
  std::vector<std::string_view> strings;
  for (nb::handle value : values) strings.push_back(view(nb::cast<nb::bytes>(value)));
  return add_machine(program, StringTable::of_strings(strings));
}

uint32_t add_tagged(Program& program, nb::bytes text,
                    const std::vector<std::pair<nb::bytes, nb::bytes>>& pairs) {
  std::vector<TaggedText::Tag> tags;
  for (auto& [opening, closing] : pairs)
    tags.push_back({std::string(view(opening)), std::string(view(closing))});
  return add_machine(program,
                     std::make_shared<TaggedText>(std::string(view(text)), std::move(tags)));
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
           [](Program& p, nb::bytes t) { return add_machine(p, StringTable::of_spans(view(t))); })
      .def("tagged", add_tagged)
      .def("rule", [](Program& p) { return add(p, {Op::rule}); })
      .def("define", [](Program& p, uint32_t rule, uint32_t body) {
        if (p.nodes.at(rule).op != Op::rule || body >= p.nodes.size())
          throw nb::index_error("no such rule or body");
        p.nodes[rule].parts = {body};
      });

  nb::class_<Grammar>(module, "Grammar")
      .def("__init__",
           [](Grammar* self, Program& program, uint32_t start) {
             if (start >= program.nodes.size()) throw nb::index_error("no such node");
             program.start = start;
             new (self) Grammar(engine(), std::exchange(program, {}));
           })
      .def_prop_ro("has_sentences", &Grammar::has_sentences)
      .def("accepts", [](const Grammar& g, nb::bytes text) { return g.accepts(view(text)); })
      .def("viable_length",
           [](const Grammar& g, nb::bytes text) { return g.read(view(text)).first; });
}

void make_vocabulary(Vocabulary* self, nb::list token_bytes, nb::list opening_bytes,
                     const std::vector<uint32_t>& named, const std::vector<uint32_t>& ends) {
  std::vector<Token> tokens;
  tokens.reserve(token_bytes.size());
  for (nb::handle item : token_bytes) {
    std::string bytes(item.is_none() ? "" : view(nb::cast<nb::bytes>(item)));
    Role role = item.is_none() ? Role::unnamed : bytes.empty() ? Role::blank : Role::text;
    tokens.push_back({role, std::move(bytes)});
  }
  for (uint32_t id : named) tokens.at(id).role = Role::named;
  for (uint32_t id : ends) tokens.at(id).role = Role::end;

  std::vector<std::string> opening;
  for (nb::handle item : opening_bytes)
    opening.emplace_back(item.is_none() ? "" : view(nb::cast<nb::bytes>(item)));
  if (!opening.empty()) opening.resize(tokens.size());
  new (self) Vocabulary(engine(), std::move(tokens), std::move(opening));
}

void make_language(Language* self, const Grammar& grammar, std::shared_ptr<Vocabulary> vocabulary,
                   std::vector<std::pair<std::vector<uint32_t>, bool>> sets) {
  std::vector<TokenReference> references;
  for (auto& [ids, negated] : sets) {
    std::erase_if(ids, [&](uint32_t id) { return id >= vocabulary->size(); });
    std::ranges::sort(ids);
    references.emplace_back(*vocabulary, std::move(ids), negated);
  }
  new (self) Language(engine(), grammar, std::move(vocabulary), std::move(references));
}

void fill_bitmask(const Matcher& matcher, nb::handle array) {
  Buffer out(array, "the bitmask");
  out.require(1, /*writable=*/true);
  matcher.fill(out.words(0, matcher.words()));
}

std::vector<uint32_t> allowed_tokens(const Matcher& matcher) {
  std::vector<uint32_t> mask(matcher.words()), ids;
  matcher.fill(mask);
  for (uint32_t i = 0; i < mask.size(); ++i)
    for (uint32_t word = mask[i]; word; word &= word - 1)
      ids.push_back(i * 32 + std::countr_zero(word));
  return ids;
}

// Takes any integer, NumPy's and torch's too. One too large for an id is clipped, and so refused.
bool advance(Matcher& matcher, nb::handle token) {
  Py_ssize_t id = PyNumber_AsSsize_t(token.ptr(), nullptr);
  if (id == -1 && PyErr_Occurred()) throw nb::python_error();
  return matcher.advance(id);
}

void bind_matcher(nb::module_& module) {
  nb::class_<Vocabulary>(module, "Vocabulary").def("__init__", make_vocabulary);

  nb::class_<Language>(module, "Language")
      .def("__init__", make_language)
      .def_prop_ro("has_sentences", &Language::has_sentences);

  nb::class_<Matcher>(module, "Matcher")
      .def(nb::init<std::shared_ptr<Language>>())
      .def("fill_bitmask", fill_bitmask, nb::arg().none())
      .def("allowed_tokens", allowed_tokens)
      .def("advance", advance)
      .def_prop_ro("is_complete", &Matcher::is_complete)
      .def("fork", [](const Matcher& m) { return m; })
      .def("rollback", [](Matcher& m, int64_t count) {
        if (count < 0 || static_cast<size_t>(count) > m.length())
          throw std::invalid_argument("cannot roll back " + std::to_string(count) +
                                      " tokens: the matcher has read " +
                                      std::to_string(m.length()));
        m.rollback(static_cast<size_t>(count));
      });
}

// Logits come as integers of their own size. Returns the rows that have no token left.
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
  std::vector<size_t> starved;
  for (size_t i = 0; i < rows; ++i)
    if (!mask_row(logits.row(i), out.row(i), width, size, masks.words(i, 0), minus_infinity))
      starved.push_back(i);
  return starved;
}

void translate(const std::exception_ptr& error, void*) {
  try {
    std::rethrow_exception(error);
  } catch (const LimitExceeded& limit) {
    nb::object type = nb::module_::import_("transformers_cfg._errors").attr("GrammarError");
    PyErr_SetString(type.ptr(), limit.what());
  }
}

}  // namespace

NB_MODULE(_kernel, module) {
  // Programs commonly end with grammars still alive in module globals.
  nb::set_leak_warnings(false);
  bind_program(module);
  bind_matcher(module);
  module.def("mask_logits", mask_logits);
  nb::register_exception_translator(translate);

  Tuning standard;
  module.def(
      "tune",
      [](size_t cache_bytes, uint32_t light_frontier, uint32_t max_splits) {
        engine().store.set_limit(cache_bytes);
        engine().tuning = {light_frontier, max_splits};
      },
      nb::arg("cache_bytes") = Store::default_limit,
      nb::arg("light_frontier") = standard.light_frontier,
      nb::arg("max_splits") = standard.max_splits);
  module.def("term_count", [] { return engine().store.term_count(); });
}

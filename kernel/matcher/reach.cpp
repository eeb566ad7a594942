#include "matcher/reach.hpp"

namespace cfg {

namespace {

ByteSet lead_bytes(CharClasses classes) {
  static const auto bytes_by_class = [] {
    std::array<ByteSet, 65> table;
    ByteSet::all().for_each(
        [&](uint8_t byte) { table[std::countr_zero(class_of[byte])].add(byte); });
    return table;
  }();
  ByteSet bytes;
  for (; classes; classes &= classes - 1) bytes |= bytes_by_class[std::countr_zero(classes)];
  return bytes;
}

}  // namespace

CharClasses loop_classes(Engine& engine, Term* state) {
  if (state->self_loops) return state->self_loops;
  const Term *loop = state, *tail = nullptr;
  for (; loop->kind == Kind::concat; loop = loop->left) tail = loop->right;
  if (!loop->repeats_a_class() || (tail && tail->nullable())) return 0;
  Term* star = engine.terms.repeat(loop->left, 0, unbounded);
  engine.parser.find_self_loops(star);
  CharClasses classes = star->self_loops;
  if (tail) tail->first.for_each([&](uint8_t byte) { classes &= ~class_of[byte]; });
  return classes;
}

std::span<Term* const> Successors::of(Term* state, CharClasses classes) {
  auto [known, is_new] = known_.try_emplace({state, classes});
  List<Term*>& found = known.value();
  if (!is_new) return found;
  engine_.store.meter.spend(64);
  const ByteSet leads = lead_bytes(classes);
  if (classes & ~non_ascii && !(classes & ~loop_classes(engine_, state)))
    found.push_back(engine_.parser.step(state, leads.lowest()));
  else
    for (std::span<const ByteSet> sequence : utf8::all_sequences())
      add(state, sequence[0] & leads, sequence.subspan(1), found);
  return found;
}

void Successors::add(Term* from, const ByteSet& bytes, std::span<const ByteSet> rest,
                     List<Term*>& found) {
  Term* last = nullptr;
  bytes.for_each([&](uint8_t byte) {
    Term* next = engine_.parser.step(from, byte);
    if (std::exchange(last, next) == next) return;
    if (!rest.empty() && next->kind != Kind::nothing)
      add(next, rest[0], rest.subspan(1), found);
    else if (std::ranges::find(found, next) == found.end())
      found.push_back(next);
  });
}

}  // namespace cfg

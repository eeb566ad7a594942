// Handles are what Python's objects hold. Each has an immutable description, from which it builds
// the kernel's object in whichever engine a call has leased.
//
// A call prefers the engine that its handle used last, whose caches are warm. If another thread has
// that engine, the call takes an idle one instead of waiting. A matcher's state is a function of
// its tokens, so it moves by reading them again.
//
// Handles are made and destroyed only with the GIL.
#pragma once

#include <functional>

#include "matcher/matcher.hpp"
#include "python/engine_pool.hpp"

namespace cfg {

// PerEngine holds one object for each engine that has needed it. Only the call that has leased an
// engine may ask for its object.
template <class T>
class PerEngine {
 public:
  PerEngine() = default;
  PerEngine(const PerEngine&) = delete;
  ~PerEngine() {
    for (size_t i = 0; i < max_engines; ++i)
      if (objects_[i]) EnginePool::get().discard(i, std::move(objects_[i]));
  }

  template <class Make>
  const std::shared_ptr<T>& get(size_t engine, Make make) {
    if (!objects_[engine]) objects_[engine] = make();
    return objects_[engine];
  }

 private:
  std::array<std::shared_ptr<T>, max_engines> objects_;
};

// Calls a member function of a grammar or a language, or any function that takes it first.
template <class Handle, class Work, class... Arguments>
auto with_object(Handle& handle, Work work, Arguments... arguments) {
  Call call;
  const size_t index = handle.home = call.lease(handle.home).engine;
  return EnginePool::get().run(index, [&](Engine& engine) {
    return std::invoke(work, *handle.in(engine, index), arguments...);
  });
}

struct GrammarHandle : std::enable_shared_from_this<GrammarHandle> {
  GrammarHandle(Program program, std::vector<std::shared_ptr<GrammarHandle>> embedded)
      : program(std::make_shared<const Program>(std::move(program))),
        embedded(std::move(embedded)) {}

  const std::shared_ptr<Grammar>& in(Engine& engine, size_t index) {
    return grammars.get(index, [&] {
      Embedded parts;
      for (const auto& part : embedded) parts.push_back(part->in(engine, index));
      return std::make_shared<Grammar>(engine, program, std::move(parts));
    });
  }

  const std::shared_ptr<const Program> program;
  const std::vector<std::shared_ptr<GrammarHandle>> embedded;
  PerEngine<Grammar> grammars;
  size_t home = 0;
};

// Vocabularies that differ only in their end tokens share their `maskers`.
struct VocabularyHandle {
  std::shared_ptr<const Vocabulary> vocabulary;
  std::shared_ptr<PerEngine<Maskers>> maskers;
};

struct LanguageHandle : std::enable_shared_from_this<LanguageHandle> {
  LanguageHandle(std::shared_ptr<GrammarHandle> grammar, VocabularyHandle tokens,
                 std::vector<TokenReference::Description> references)
      : grammar(std::move(grammar)),
        tokens(std::move(tokens)),
        references(std::move(references)),
        home(this->grammar->home) {}

  const std::shared_ptr<Language>& in(Engine& engine, size_t index) {
    return languages.get(index, [&] {
      auto maskers = tokens.maskers->get(
          index, [&] { return std::make_shared<Maskers>(engine, tokens.vocabulary->table()); });
      return std::make_shared<Language>(engine, *grammar->in(engine, index), tokens.vocabulary,
                                        std::move(maskers), references);
    });
  }

  const std::shared_ptr<GrammarHandle> grammar;
  const VocabularyHandle tokens;
  const std::vector<TokenReference::Description> references;
  PerEngine<Language> languages;
  size_t home;
};

class MatcherHandle {
 public:
  MatcherHandle(std::shared_ptr<LanguageHandle> language, uint32_t budget)
      : language_(std::move(language)) {
    Call call;
    const size_t index = language_->home = call.lease(language_->home).engine;
    own_ = EnginePool::get().run(index, [&](Engine& engine) {
      return Owned(Matcher(language_->in(engine, index), budget), index);
    });
  }
  MatcherHandle(MatcherHandle&&) = default;
  ~MatcherHandle() { own_.discard(), left_behind_.discard(); }

  size_t words() const { return language_->tokens.vocabulary->words(); }
  size_t engine() const { return own_.engine; }

  // Returns the lease of the call that is using this matcher, if one is.
  std::optional<Lease> user() const {
    return EnginePool::get().is_running(lease_) ? std::optional(lease_) : std::nullopt;
  }

  // Reserves the matcher until the lease ends. It must have no user.
  void reserve(Lease lease) {
    lease_ = lease;
    left_behind_.discard();
  }

  // Calls `work` with the matcher, in the engine that it is reserved for. This needs no GIL.
  template <class Work>
  auto run(Work work) {
    const size_t index = lease_.engine;
    return EnginePool::get().run(index, [&](Engine& engine) {
      if (own_.engine != index)
        left_behind_ = std::exchange(
            own_, Owned(own_.matcher->replayed_in(language_->in(engine, index)), index));
      return work(*own_.matcher);
    });
  }

  // Calls a member function of the matcher.
  template <class Work, class... Arguments>
  auto call(Work work, Arguments... arguments) {
    Call call([&] { return !user(); });
    reserve(call.lease(engine()));
    return run([&](Matcher& matcher) { return std::invoke(work, matcher, arguments...); });
  }

  MatcherHandle fork() {
    return {language_, call([&](const Matcher& matcher) { return Owned(matcher, engine()); })};
  }

 private:
  struct Owned {
    Owned() = default;
    Owned(Matcher matcher, size_t engine)
        : matcher(std::allocate_shared<Matcher>(Pool<Matcher>(), std::move(matcher))),
          engine(engine) {}

    void discard() {
      if (matcher) EnginePool::get().discard(engine, std::move(matcher));
    }

    std::shared_ptr<Matcher> matcher;
    size_t engine = 0;
  };

  MatcherHandle(std::shared_ptr<LanguageHandle> language, Owned own)
      : language_(std::move(language)), own_(std::move(own)) {}

  std::shared_ptr<LanguageHandle> language_;
  Owned own_;
  Owned left_behind_;  // its copy in the engine that it has left; discarding that needs the GIL
  Lease lease_;
};

}  // namespace cfg

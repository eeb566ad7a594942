// Slabs is an allocator for small blocks that outlive a step. It is not thread-safe, so each engine
// has its own.
//
// It avoids heap fragmentation. Before version 2.38, glibc places a small block in the padding
// beside an aligned tensor, and then cannot reuse the tensor's memory for the next one. The process
// would grow by one tensor of logits at each step of a generation.
#pragma once

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace cfg {

class Slabs {
 public:
  // While a Scope lives, its thread's `Pool` allocates from these slabs.
  class Scope {
   public:
    explicit Scope(Slabs& slabs) : outer_(std::exchange(current_, &slabs)) {}
    Scope(const Scope&) = delete;
    ~Scope() { current_ = outer_; }

   private:
    Slabs* outer_;
  };

  static Slabs& current() { return *current_; }

  void* allocate(size_t bytes) {
    if (bytes > largest) return ::operator new(bytes);
    size_t cells = (bytes + sizeof(Cell) - 1) / sizeof(Cell);
    if (Cell*& first = free_[cells]) return std::exchange(first, first->next);
    if (slab_used_ + cells > slab_size) {
      Cell* slab = new Cell[slab_size];
      slab->next = std::exchange(slab_, slab);
      slab_used_ = 1;
    }
    return slab_ + std::exchange(slab_used_, slab_used_ + cells);
  }

  void deallocate(void* block, size_t bytes) {
    if (bytes > largest) return ::operator delete(block);
    Cell*& first = free_[(bytes + sizeof(Cell) - 1) / sizeof(Cell)];
    first = new (block) Cell{first};
  }

 private:
  struct alignas(16) Cell {
    Cell* next;
  };

#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t largest = 0;  // so that the sanitizer sees every block
#else
  static constexpr size_t largest = 128;
#endif
  static constexpr size_t slab_size = 4096;

  static inline thread_local Slabs* current_ = nullptr;

  Cell* free_[largest / sizeof(Cell) + 1] = {};  // one free list for each size
  // The current slab. Its first cell points to the previous slab.
  Cell* slab_ = nullptr;
  size_t slab_used_ = slab_size;
};

// Pool is the standard-library allocator that uses `Slabs`.
template <class T>
struct Pool {
  using value_type = T;

  Pool() = default;
  template <class Other>
  Pool(const Pool<Other>&) {}

  T* allocate(size_t count) {
    return static_cast<T*>(Slabs::current().allocate(count * sizeof(T)));
  }
  void deallocate(T* block, size_t count) { Slabs::current().deallocate(block, count * sizeof(T)); }
  bool operator==(const Pool&) const = default;
};

template <class T>
using List = std::vector<T, Pool<T>>;

}  // namespace cfg

// mimalloc replaces the rest of glibc's allocator, but not this. Left alone, it returns freed pages
// only during later calls, which an idle worker doesn't make.
#include <malloc.h>
#include <mimalloc.h>

#include <cstddef>

int malloc_trim(std::size_t /*keep*/) noexcept {
  mi_collect(true);
  return 1;
}

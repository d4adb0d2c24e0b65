// A function's traces, one for each signature that it has been called with.
#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "client/src/apply.h"
#include "client/src/graph/composite.h"
#include "core/limits.h"
#include "core/ops/promotion.h"

namespace opchain::detail {
namespace {

template <class T>
void append_bytes(std::string& out, std::span<const T> values) {
  out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

void append_signature(std::span<const Operand> arguments, std::string& signature) {
  bool placed = false;
  for (const Operand& argument : arguments) {
    const Tensor* const tensor = Access::tensor(argument);
    if (tensor == nullptr) {
      signature += {static_cast<char>(dtype_of(Access::scalar(argument))), 's'};
      continue;
    }
    const TensorState& state = *Access::real(*tensor);
    const TensorSpec& spec = spec_of(*tensor);
    signature += {static_cast<char>(spec.dtype), static_cast<char>(spec.shape.size())};
    append_bytes<std::int64_t>(signature, spec.shape);
    if (std::exchange(placed, true)) continue;
    // The trace keeps the link, so no other can have its address.
    const std::uintptr_t place[] = {reinterpret_cast<std::uintptr_t>(state.link.get()),
                                    state.device};
    append_bytes<std::uintptr_t>(signature, place);
  }
}

class Signatures {
 public:
  explicit Signatures(std::string name) : name(std::move(name)) {}

  std::optional<Specialized> find(const std::string& signature) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(signature);
    if (found == entries_.end() || *found->second.specialized.composite->refused)
      return std::nullopt;
    found->second.used = ++uses_;
    return found->second.specialized;
  }

  void add(std::string signature, Specialized specialized) {
    const std::lock_guard lock(mutex_);
    entries_.insert_or_assign(std::move(signature), Entry{std::move(specialized), ++uses_});
    const auto size_of = [](const auto& entry) { return entry.second.specialized.composite->size; };
    std::size_t size = 0;
    for (const auto& entry : entries_) size += size_of(entry);
    while (entries_.size() > Limits::kMaxSignatures || size > Limits::kMaxSignaturesSize) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.used; });
      size -= size_of(*oldest);
      entries_.erase(oldest);
    }
  }

  const std::string name;

 private:
  struct Entry {
    Specialized specialized;
    std::uint64_t used;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::uint64_t uses_ = 0;
};

std::shared_ptr<Signatures> make_signatures(std::string name) {
  return std::make_shared<Signatures>(std::move(name));
}

// Threads that miss together each trace, as `body` is the user's and no lock may be held for it.
Specialized specialize(Signatures& signatures, std::string structure,
                       std::span<const Operand> arguments,
                       const std::function<Tensors(Tensors, std::shared_ptr<const void>&)>& body) {
  refuse_while_tracing("print another function's graph");
  append_signature(arguments, structure);
  if (std::optional<Specialized> found = signatures.find(structure)) return *std::move(found);

  Trace trace(signatures.name);
  Specialized specialized;
  const Tensors results = body(trace.parameters_for(arguments), specialized.skeleton);
  specialized.composite = std::make_shared<Composite>(define(trace, results));
  signatures.add(std::move(structure), specialized);
  return specialized;
}

}  // namespace opchain::detail

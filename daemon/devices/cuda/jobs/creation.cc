// Ops without inputs. They need no generated code, so a program's first tensors never wait for it.
#include <bit>

#include "daemon/devices/cuda/jobs/builtins.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon::cuda {
namespace {

class CreationJob final : public BuiltinJob {
 public:
  CreationJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kMovement}), call_(call) {}

  void emit(Launcher& launcher, const Workspace& /*workspace*/) override {
    const std::string_view name = call_.op.name;
    const auto& scalars = call_.attributes.scalars;
    if (name == "full") return builtins().fill(launcher, call_.output, scalars[0]);

    kernels::Sequence sequence = {};
    sequence.out = elements_of(call_.output);
    sequence.stride = sequence.out.item;
    sequence.count = call_.output.size();
    if (name == "eye") {
      builtins().fill(launcher, call_.output, 0);
      narrow_to_diagonal(sequence);
      follow({1, 0, 0, 1, false}, sequence);
    } else if (name == "arange" && counts_in_integers(call_)) {
      sequence.start = convert<std::uint64_t>(scalars[0]);
      sequence.step = convert<std::uint64_t>(scalars[2]);
    } else {
      check_invariant(name == "arange" || name == "linspace", "a GPU has every creation op");
      follow(Progression::of(call_), sequence);
    }
    if (sequence.count > 0)
      builtins().launch(launcher, Builtin::kSequence, sequence.count, sequence);
  }

 private:
  static void follow(const Progression& progression, kernels::Sequence& sequence) {
    sequence.real = 1;
    sequence.start = std::bit_cast<std::uint64_t>(progression.start);
    sequence.step = std::bit_cast<std::uint64_t>(progression.step);
    sequence.pinned_value = std::bit_cast<std::uint64_t>(progression.pinned_value);
    sequence.pinned_at = progression.pinned_at;
    sequence.floors = progression.floors;
  }

  void narrow_to_diagonal(kernels::Sequence& sequence) const {
    const std::int64_t columns = call_.output.shape[1];
    const std::int64_t diagonal = diagonal_of(call_);
    const std::int64_t row = std::max<std::int64_t>(-diagonal, 0);
    const std::int64_t column = row + diagonal;
    sequence.out.data += ((row * columns) + column) * sequence.out.item;
    sequence.stride *= columns + 1;
    sequence.count = std::min(call_.output.shape[0] - row, columns - column);
  }

  const Call& call_;
};

}  // namespace

std::unique_ptr<Job> make_creation_job(const Call& call, const Tools& tools) {
  return std::make_unique<CreationJob>(call, tools);
}

}  // namespace opchain::daemon::cuda

#include "tests/fault/client/program.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <thread>

namespace opchain::testing::fault {
namespace {

using namespace std::chrono_literals;

// Any group divides them. In bytes they lie on both sides of each size at which a transfer changes
// its way: 64 KiB, 256 KiB, 1 MiB, and the workers' chain_bytes.
constexpr std::size_t kLengths[] = {12,    12,    36,     120,    120,     600,    600,
                                    3'000, 9'600, 12'000, 36'000, 144'000, 276'000};
constexpr std::size_t kModestLength = 12'000;
constexpr std::size_t kBulkLength = 144'000;
// These bound a program's memory, so that only a fault can exhaust a worker's.
constexpr std::size_t kMaxSteps = 16;
constexpr std::size_t kMaxLargeSteps = 4;
constexpr std::size_t kMaxValues = 4;

}  // namespace

void Program::run() {
  length_ = dice_.pick(kLengths);
  const std::size_t steps = dice_.between(1, length_ < kBulkLength ? kMaxSteps : kMaxLargeSteps);
  const auto take_steps = [&] {
    for (std::size_t n = 0; n < steps; ++n) take(dice_.pick(kSteps));
    fetch();
  };

  enum Manner : std::uint8_t { kCancelled, kTimed, kScoped, kPlain };
  const auto manner = static_cast<Manner>(std::min<std::size_t>(dice_.below(6), kPlain));
  const std::chrono::microseconds delay(dice_.below(dice_.one_in(2) ? 3'000 : 60'000));
  task_.step(fmt::format("length {}, {}", length_,
                         std::array{"cancelled", "timed", "scoped", "plain"}[manner]));
  const Scope scope = manner == kTimed ? Scope(delay) : Scope();
  std::jthread canceller;
  if (manner == kTimed) {
    task_.expect(ErrorCode::kDeadlineExceeded);
    // The deadline may pass on one worker first, and its failure then precedes a publish on
    // another.
    task_.expect(ErrorCode::kSkipped);
  }
  if (manner == kCancelled) {
    task_.expect(ErrorCode::kCancelled);
    canceller = std::jthread([&] {
      std::this_thread::sleep_for(delay);
      scope.cancel();
    });
  }
  task_.attempt([&] { manner == kPlain ? take_steps() : scope.run(take_steps); });
  finish();
  task_.step("sync");
  task_.attempt([&] { scope.sync(); });
}

void Program::run_every_step() {
  task_.step("every way in bulk");
  length_ = kBulkLength;
  for (const Device& source : crew_.devices) {
    task_.attempt([&] {
      const Value x = fresh(source);
      for (const Device& target : crew_.devices) keep({x.tensor.to_device(target), x.model});
    });
    finish();
  }
  length_ = kModestLength;
  for (const Step& step : kSteps) {
    task_.attempt([&] { take(step); });
    finish();
  }
}

void Program::take(const Step& step) {
  if (step.needs_group && crew_.devices.size() < 2) return;
  task_.step(step.name);
  (this->*step.take)();
  if (!plant_.empty() && step.needs_group && dice_.one_in(3)) make_mistake();
}

void Program::make_mistake() {
  const Value value = any_value();
  if (plant_ == "value") keep({update(value.tensor, {-1}, 0), value.model});
  if (plant_ == "error") keep({floor_divide(value.tensor, 0), value.model});
  if (plant_ == "hang") keep({group()[0].recv(1, -1), value.model});
  if (plant_ == "tensor") static_cast<void>(new Tensor(value.tensor[0]));
  if (plant_ == "descriptor") ::open("/dev/null", O_RDONLY);
  if (plant_ == "thread") std::thread(::pause).detach();
}

void Program::finish() {
  task_.step("check");
  for (Value& value : std::exchange(values_, {})) {
    task_.attempt([&] {
      fetches_.emplace_back(value.tensor.fetch<std::uint64_t>(), std::move(value.model));
    });
  }
  for (const Fetch& fetch : std::exchange(fetches_, {})) {
    task_.attempt([&] { check(fetch.future.get(), fetch.model); });
  }
  // Whatever has become of their tensors and workers since.
  for (const auto& [view, model] : std::exchange(views_, {})) {
    check({reinterpret_cast<const std::uint64_t*>(view.data.get()), model.size()}, model);
  }
}

void Program::check(std::span<const std::uint64_t> got, const Numbers& model) {
  if (got.size() != model.size()) {
    return task_.wrong(fmt::format("{} elements came, not {}", got.size(), model.size()));
  }
  const auto [is, should] = std::ranges::mismatch(got, model);
  if (is == got.end()) return task_.right();
  task_.wrong(
      fmt::format("element {} of {} is {}, not {}", is - got.begin(), got.size(), *is, *should));
}

// No two are alike, so bytes that come from the wrong place can't be right.
Program::Value Program::fresh(const Device& device) {
  Numbers model(length_);
  const std::uint64_t stride = dice_.bits() | 1;
  std::uint64_t next = dice_.bits();
  for (std::uint64_t& number : model) number = next += stride;
  return {asarray(model, device), std::move(model)};
}

Program::Value Program::any_value() {
  if (values_.empty()) return fresh(any_device());
  Value& chosen = dice_.pick(values_);
  if (dice_.one_in(2)) return chosen;
  // As the last handle, which an op may take over.
  std::swap(chosen, values_.back());
  Value taken = std::move(values_.back());
  values_.pop_back();
  return taken;
}

Program::Value Program::value_on(const Device& device) {
  if (values_.empty()) return fresh(device);
  Value value = any_value();
  value.tensor = value.tensor.to_device(device);
  return value;
}

void Program::keep(Value value) {
  if (values_.size() < kMaxValues) return values_.push_back(std::move(value));
  dice_.pick(values_) = std::move(value);
}

const Group& Program::group() {
  if (!crew_.group) crew_.group.emplace(crew_.devices);
  return *crew_.group;
}

std::pair<std::vector<Tensor>, std::vector<Program::Numbers>> Program::parts() {
  std::pair<std::vector<Tensor>, std::vector<Numbers>> parts;
  for (const Device& device : crew_.devices) {
    Value value = value_on(device);
    parts.first.push_back(std::move(value.tensor));
    parts.second.push_back(std::move(value.model));
  }
  return parts;
}

std::pair<int, int> Program::two_ranks() {
  const std::size_t ranks = crew_.devices.size();
  const std::size_t first = dice_.below(ranks);
  return {first, (first + dice_.between(1, ranks - 1)) % ranks};
}

}  // namespace opchain::testing::fault

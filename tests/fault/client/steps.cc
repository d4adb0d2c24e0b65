// The steps that random programs are made of.
#include <numeric>
#include <thread>

#include "tests/fault/client/program.h"

namespace opchain::testing::fault {
namespace {

using Numbers = std::vector<std::uint64_t>;

Numbers plus(Numbers a, const Numbers& b) {
  std::ranges::transform(a, b, a.begin(), std::plus());
  return a;
}

Numbers total(const std::vector<Numbers>& parts) {
  return std::accumulate(parts.begin() + 1, parts.end(), parts[0], plus);
}

}  // namespace

const std::vector<Program::Step> Program::kSteps = {
    {"upload", &Program::upload, false},
    {"compute", &Program::compute, false},
    {"reverse", &Program::reverse, false},
    {"add in place", &Program::add_in_place, false},
    {"update a slice", &Program::update_slice, false},
    {"call a loop", &Program::call_loop, false},
    {"move", &Program::move, false},
    {"move", &Program::move, false},
    {"fetch", &Program::fetch, false},
    {"view", &Program::view, false},
    {"linger", &Program::linger, false},
    {"publish and look up", &Program::publish, false},
    {"all_reduce", &Program::all_reduce, true},
    {"broadcast", &Program::broadcast, true},
    {"reduce_scatter and all_gather", &Program::scatter_and_gather, true},
    {"all_to_all", &Program::all_to_all, true},
    {"call on the group", &Program::call_on_group, true},
    {"send", &Program::send, true},
    {"send and cancel", &Program::send_and_cancel, true},
};

void Program::upload() { keep(fresh(any_device())); }

void Program::compute() {
  Value a = any_value();
  const Value b = value_on(a.tensor.device());
  for (std::size_t n = 0; n < length_; ++n) a.model[n] = (a.model[n] * 3) ^ b.model[n];
  std::partial_sum(a.model.begin(), a.model.end(), a.model.begin());
  keep({cumulative_sum((a.tensor * 3) ^ b.tensor), std::move(a.model)});
}

// A view with negative strides, for later steps to send.
void Program::reverse() {
  Value x = any_value();
  std::ranges::reverse(x.model);
  keep({flip(x.tensor), std::move(x.model)});
}

// Unlike most ops, it gives a wrong result if it runs twice.
void Program::add_in_place() {
  Value x = any_value();
  const std::uint64_t rounds = dice_.between(1, 8);
  for (std::uint64_t n = 0; n < rounds; ++n) x.tensor += 1;
  for (std::uint64_t& number : x.model) number += rounds;
  keep(std::move(x));
}

void Program::update_slice() {
  Value x = any_value();
  const Value y = value_on(x.tensor.device());
  const auto stop = static_cast<std::int64_t>(dice_.between(1, length_));
  const Slice slice{static_cast<std::int64_t>(dice_.below(stop)), stop};
  std::copy(y.model.begin() + *slice.start, y.model.begin() + stop, x.model.begin() + *slice.start);
  x.tensor = update(std::move(x.tensor), {slice}, y.tensor[slice]);
  keep(std::move(x));
}

void Program::call_loop() {
  const auto repeat = function([](const Tensor& x, const Tensor& rounds) {
    using State = std::tuple<Tensor, Tensor>;
    const auto goes_on = [](const State& now) { return std::get<1>(now) > 0; };
    const auto next = [](const State& now) {
      return State((std::get<0>(now) * 5) + 1, std::get<1>(now) - 1);
    };
    return std::get<0>(while_loop(goes_on, next, State(x, rounds)));
  });
  Value x = any_value();
  const std::size_t rounds = dice_.below(4);
  for (std::size_t n = 0; n < rounds; ++n) {
    for (std::uint64_t& number : x.model) number = (number * 5) + 1;
  }
  const Tensor count = full({}, static_cast<std::int64_t>(rounds), x.tensor.device());
  keep({repeat(std::move(x.tensor), count), std::move(x.model)});
}

void Program::move() { keep(value_on(any_device())); }

void Program::fetch() {
  Value x = any_value();
  fetches_.emplace_back(x.tensor.fetch<std::uint64_t>(), std::move(x.model));
}

// Its storage mustn't be written in place, or used again, while the view lasts.
void Program::view() {
  Value x = any_value();
  views_.emplace_back(x.tensor.fetch_view().get(), x.model);
  keep(std::move(x));
}

// So that faults also find tensors and groups at rest.
void Program::linger() { std::this_thread::sleep_for(std::chrono::milliseconds(dice_.below(100))); }

// Another client may replace it meanwhile. Whatever fresh() has made can be checked by itself.
void Program::publish() {
  const char* const name = dice_.pick(kPublishedNames);
  const Device& device = any_device();
  Value x = fresh(device);
  opchain::publish(name, x.tensor).get();
  // This mustn't run in place.
  for (std::uint64_t& number : x.model) number *= number;
  x.tensor *= x.tensor;
  keep(std::move(x));
  linger();
  const Numbers found = device.lookup(name).fetch<std::uint64_t>().get();
  Numbers model(found.size());
  const std::uint64_t stride = (found.at(1) - found[0]) | 1;
  for (std::size_t n = 0; n < model.size(); ++n) model[n] = found[0] + (n * stride);
  check(found, model);
}

void Program::all_reduce() {
  const auto [tensors, models] = parts();
  const Numbers sum = total(models);
  for (const Tensor& result : group().all_reduce(tensors)) keep({result, sum});
}

void Program::broadcast() {
  const Value x = any_value();
  for (const Tensor& result : group().broadcast(x.tensor)) keep({result, x.model});
}

void Program::scatter_and_gather() {
  const auto [tensors, models] = parts();
  const Numbers sum = total(models);
  for (const Tensor& result : group().all_gather(group().reduce_scatter(tensors))) {
    keep({result, sum});
  }
}

void Program::all_to_all() {
  const auto [tensors, models] = parts();
  const std::vector<Tensor> results = group().all_to_all(tensors);
  const std::size_t share = length_ / results.size();
  for (std::size_t rank = 0; rank < results.size(); ++rank) {
    Numbers model;
    for (const Numbers& from : models) {
      std::copy_n(&from[rank * share], share, std::back_inserter(model));
    }
    keep({results[rank], std::move(model)});
  }
}

void Program::call_on_group() {
  const auto pass_on_and_add = group().function([tag = tag_](const Rank& rank, const Tensor& x) {
    rank.send(x, (rank.index() + 1) % rank.size(), tag);
    const TensorInfo expected{"", x.dtype(), x.shape()};
    return rank.all_reduce(x) +
           rank.recv((rank.index() + rank.size() - 1) % rank.size(), tag, expected);
  });
  const auto [tensors, models] = parts();
  const std::vector<Tensor> results = pass_on_and_add(tensors);
  const Numbers sum = total(models);
  for (std::size_t rank = 0; rank < results.size(); ++rank) {
    keep({results[(rank + 1) % results.size()], plus(sum, models[rank])});
  }
}

void Program::send() {
  const auto [source, target] = two_ranks();
  Value x = value_on(crew_.devices[source]);
  const TensorInfo expected{"", DType::kUInt64, {std::ssize(x.model)}};
  const bool sends_first = dice_.one_in(2);
  if (sends_first) group()[source].send(x.tensor, target, tag_);
  const Tensor received = group()[target].recv(source, tag_, expected);
  if (!sends_first) group()[source].send(x.tensor, target, tag_);
  keep({received, std::move(x.model)});
}

// The recv isn't in the scope, and gets either the message or the cancellation.
void Program::send_and_cancel() {
  const auto [source, target] = two_ranks();
  const Value x = value_on(crew_.devices[source]);
  const auto send = [rank = group()[source], target, tag = tag_ + 1](const Tensor& tensor) {
    rank.send(tensor, target, tag);
  };
  const Scope scope;
  scope.run(
      [&] { dice_.one_in(2) ? send(x.tensor) : static_cast<void>(function(send)(x.tensor)); });
  scope.cancel();
  try {
    // In a scope of its own too, so that it takes its message whatever ends the program's.
    const auto receive = [&] { return group()[target].recv(source, tag_ + 1).fetch<uint64_t>(); };
    check(Scope().run(receive).get(), x.model);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCancelled) throw;
  }
}

}  // namespace opchain::testing::fault

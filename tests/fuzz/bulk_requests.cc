// A worker's bulk endpoint, asked with good and bad tickets for objects that come and go.
#include <spdlog/spdlog.h>

#include <future>

#include "core/system/secrets.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "daemon/server/services.h"
#include "proto/convert.h"
#include "tests/fuzz/guarded_device.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/simulated_loop.h"
#include "tests/fuzz/unruly_end.h"

namespace opchain::fuzz {
namespace {

using namespace daemon;

constexpr int kMaxRequests = 24;
// Enough for a request to be answered.
constexpr int kRoundsPerStep = 12;

WorkerOptions worker_options() {
  WorkerOptions options{.name = "w", .devices = {}, .memory_limit_bytes = 4 * kMiB};
  options.devices.push_back(make_guarded_device());
  return options;
}

// The endpoint needs the real event loop, on whose thread this lives and turns the reactor too.
class Exchange {
 public:
  Exchange(wire::EventLoop& loop, Choices& choices) : loop_(loop), choices_(choices) {}

  wire::Async<Reached> run() {
    const Sharing sharing = choices_.pick({Sharing::kPrivate, Sharing::kShareable});
    endpoint_ = *Endpoint::open(frontend_, {.lease = Limits::kMaxLease, .sharing = sharing});
    number_ = endpoint_->session()->number();
    connect();
    for (int steps = 0; steps < kMaxRequests && !choices_.exhausted(); ++steps) {
      step();
      for (int rounds = choices_.one_in(8) ? 1 : kRoundsPerStep; rounds > 0; --rounds) {
        end_->exchange();
        reactor_.step();
        co_await wire::GoTo(loop_);
      }
    }
    Reached reached;
    if (worker_.counters().sent_bytes > 0) reached.insert("GET");
    if (has_put()) reached.insert("PUT");

    end_.reset();
    close();
    while (reactor_.step() || !plane_.idle() || !worker_.sessions().empty()) {
      co_await wire::GoTo(loop_);
    }
    check_invariant(worker_.places()[0].memory->used_bytes() == 0, "all memory returns");
    // The endpoint's last task is still to run.
    co_await wire::GoTo(loop_);
    co_return reached;
  }

 private:
  void step() {
    // clang-format off
    switch (choices_.below(16)) {
      case 0: case 1: case 2: case 3: case 4: return get();
      case 5: case 6: case 7: return add_tensor();
      case 8: case 9: return put();
      case 10: { v1::BulkRequest returned; return end_->send(returned); }
      case 11: return end_->misbehave();
      case 12: return end_->pass_file();
      case 13: return choices_.one_in(4) ? close() : free();
      default: return connect();
    }
    // clang-format on
  }

  void connect() {
    auto [near, far] = socket_pair();
    end_.emplace(std::move(near), choices_);
    serve_bulk(frontend_, std::move(far), Channel::kTcp, "the fuzzer");
  }

  // Few sizes, as memory is lent only once its like has been copied twice.
  TensorSpec spec() {
    return {choices_.pick({DType::kInt32, DType::kBool}), {4, choices_.pick({8192, 3, 0})}};
  }

  void add_tensor() {
    const Value value = script_.upload(spec());
    if (choices_.one_in(4)) script_.call("matrix_transpose", {value});
    if (choices_.one_in(4)) script_.add("export", {value}, {}, {value.spec});
    submit();
  }

  // Sometimes one that is still to be defined.
  Id any_id() {
    if (script_.values().empty() || choices_.one_in(8)) return choices_.below(32);
    return (choices_.flip() ? choices_.among(script_.values()) : script_.values().back()).id;
  }

  void get() {
    v1::BulkRequest request;
    request.set_kind(choices_.one_in(16) ? v1::BulkRequest::JOIN : v1::BulkRequest::GET);
    request.set_id(any_id());
    request.set_keep(choices_.flip());
    if (choices_.one_in(4)) request.set_offset(choices_.around(0, 16));
    if (choices_.one_in(4)) request.set_length(choices_.around(0, 16));
    if (choices_.one_in(4)) {
      wire::encode(ticket(request.id(), ""), *request.mutable_ticket());
    } else if (!choices_.one_in(8)) {
      wire::encode(ticket(++admissions_, kAdmissionKeySuffix), *request.mutable_admission());
    }
    end_->send(request);
  }

  void put() {
    const Value value = script_.upload(spec(), 0);
    if (value.spec.size() > 0) awaited_.push_back(value.id);
    submit();
    v1::BulkRequest request;
    request.set_kind(v1::BulkRequest::PUT);
    request.set_id(value.id);
    wire::encode(ticket(++admissions_, kAdmissionKeySuffix), *request.mutable_admission());
    end_->send(request);
    end_->send(noise(value.spec.bytes() / choices_.pick({1, 1, 1, 2}), 0));
  }

  bool has_put() const {
    return endpoint_->session() != nullptr && std::ranges::any_of(awaited_, [&](Id id) {
             const Object* const object = endpoint_->session()->objects().find(id);
             return object != nullptr && object->state == Object::State::kReady;
           });
  }

  Ticket ticket(Id id, const char* key_suffix) const {
    return {number_, id, ticket_proof(endpoint_->key() + key_suffix, id), worker_.incarnation()};
  }

  // An op is refused if the fuzzer has freed its id beforehand.
  void submit() {
    for (v1::Op& op : *script_.batch().mutable_ops()) {
      if (Session* const session = endpoint_->session())
        static_cast<void>(session->submit(decode(op)));
    }
    script_.batch().Clear();
  }
  void free() {
    if (Session* const session = endpoint_->session()) static_cast<void>(session->free(any_id()));
  }
  void close() {
    if (Session* const session = endpoint_->session()) session->close(invalid("closed"));
  }

  wire::EventLoop& loop_;
  Choices& choices_;
  SimulatedLoop reactor_;
  const Config config_;
  WorkerOptions options_ = worker_options();
  DataPlane plane_{loop_, reactor_, config_, options_.devices, nullptr};
  Worker worker_{loop_, plane_.peers, plane_.fabric, std::move(options_)};
  Connections connections_{loop_, reactor_, config_.limits.stranger_timeout, {}};
  Frontend frontend_{config_, loop_, nullptr, worker_, plane_, connections_, {}};

  std::shared_ptr<Endpoint> endpoint_;
  std::uint64_t number_ = 0;
  std::uint64_t admissions_ = 0;
  Script script_{choices_};
  // Uploads whose data is to come in a PUT.
  Ids awaited_;
  std::optional<UnrulyEnd> end_;
};

wire::Detached run_on(wire::EventLoop& loop, Choices& choices, std::promise<Reached> ending) {
  co_await wire::GoTo(loop);
  auto exchange = std::make_unique<Exchange>(loop, choices);
  Reached reached = co_await exchange->run();
  exchange.reset();
  ending.set_value(std::move(reached));
}

}  // namespace

Reached fuzz_requests(Choices& choices) {
  // Never destroyed, as gRPC's own statics may have gone by then.
  static auto* const loop = new wire::EventLoop(std::make_unique<grpc::CompletionQueue>());
  spdlog::set_level(spdlog::level::off);
  std::promise<Reached> ending;
  std::future<Reached> reached = ending.get_future();
  run_on(*loop, choices, std::move(ending));
  return reached.get();
}

}  // namespace opchain::fuzz

#include "tests/fuzz/rig.h"

#include <poll.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <ctime>
#include <list>

#include "daemon/collective/fabric.h"
#include "daemon/server/messages.h"
#include "proto/bulk/conversation.h"
#include "proto/convert.h"
#include "tests/fuzz/guarded_device.h"
#include "tests/fuzz/simulated_loop.h"
#include "tests/support/scratch.h"

namespace opchain::fuzz {
namespace {

using namespace std::chrono_literals;
using namespace daemon;

// On the simulated clock. The horizon is past every timeout but the lease.
constexpr auto kLiveness = 20s;
constexpr auto kHorizon = 70s;
// Processor time without an op's end or a new kernel, after which the client gives up.
constexpr std::clock_t kLongWork = CLOCKS_PER_SEC / 10;

class AbsentPeers final : public Peers {
 public:
  std::unique_ptr<Download> download(const Peer&, std::function<void()>) override {
    return std::make_unique<Refusal>();
  }
  void copy(const HeldTensor& source, const HeldTensor& destination, const std::atomic<bool>&,
            Event& done) override {
    copy_elements(source.view, 0, source.view.size(), destination.view.data);
    done.signal({});
  }

 private:
  struct Refusal final : Download {
    const std::optional<TensorSpec>& spec() const override { return none; }
    void receive_into(const HeldTensor&) override {}
    const std::optional<Status>& outcome() const override { return lost; }

    std::optional<TensorSpec> none;
    std::optional<Status> lost = wire::broken("there are no peers");
  };
};

// Stands where the worker's end of a stream does.
class Client final : public SessionListener {
 public:
  Client(Worker& worker, Sharing sharing, Reached& reached)
      : reached_(reached),
        session_(*worker.open_session({.lease = Limits::kMaxLease, .sharing = sharing}, *this)) {}

  void send(v1::Batch& batch) {
    if (session_ == nullptr) return;
    session_->renew();
    const Status refusal = take_work(batch, *session_, [this](v1::Op& op) { return submit(op); });
    if (!refusal.ok()) session_->close(refusal);
  }
  void close() {
    if (session_ != nullptr) session_->close(failure(ErrorCode::kSessionClosed, "closed"));
  }

  bool has_its_credits() const { return session_ == nullptr || (ops_ == 0 && bytes_ == 0); }
  bool has_its_replies() const { return replies_ == 0; }

 private:
  Status submit(v1::Op& op) {
    OpRequest request = decode(op);
    request.reported = true;
    if (op.reply() != 0) request.extras->on_end = std::bind_front(&Client::reply, this, op.name());
    const std::size_t bytes = request.credit_bytes;
    OPCHAIN_RETURN_IF_FAILED(session_->submit(std::move(request)));
    ++ops_;
    bytes_ += bytes;
    replies_ += op.reply() != 0;
    return {};
  }

  void reply(const std::string& name, Outcome outcome) {
    --replies_;
    if (outcome.status.ok()) reached_.insert(name);
    v1::Result result;
    encode(std::move(outcome), result);
    check_invariant(result.ParseFromString(result.SerializeAsString()), "a result can be read");
  }

  void on_credit(Id /*chain*/, std::size_t bytes) override {
    --ops_;
    bytes_ -= bytes;
  }
  void on_failure(Id, std::uint64_t, std::uint64_t, const Status& error) override {
    check_invariant(error.code() != ErrorCode::kInternal, error.message().c_str());
  }
  void on_closed(const Status& /*reason*/) override { session_ = nullptr; }

  Reached& reached_;
  Session* session_;
  // That are yet to come back.
  std::size_t ops_ = 0;
  std::size_t bytes_ = 0;
  std::size_t replies_ = 0;
};

class Rig {
 public:
  explicit Rig(const Setting& setting) : setting_(setting) {
    loop_.listener = [this](Descriptor socket) { admit_rank(std::move(socket)); };
  }

  Reached play(std::vector<std::vector<v1::Batch>>& sessions) {
    std::size_t rounds = 0;
    for (const std::vector<v1::Batch>& batches : sessions) {
      clients_.emplace_back(worker_, setting_.sharing, reached_);
      rounds = std::max(rounds, batches.size());
    }
    for (std::size_t round = 0; round < rounds; ++round) {
      bool waits = round + 1 == rounds;
      for (auto client = clients_.begin(); std::vector<v1::Batch> & batches : sessions) {
        Client& sender = *client++;
        if (round >= batches.size()) continue;
        waits = waits || batches[round].ping();
        sender.send(batches[round]);
      }
      loop_.step();
      if (waits && !settle()) break;
    }
    close();
    return std::move(reached_);
  }

 private:
  WorkerOptions options() {
    std::filesystem::create_directory(scratch_ / "data");
    WorkerOptions options{.name = "w",
                          .devices = {},
                          .memory_limit_bytes = setting_.memory_bytes,
                          .data = Folder::confined(scratch_ / "data").value_or_throw(),
                          .limits = setting_.limits,
                          .fusion = setting_.fusion};
    options.limits.placeholder_timeout = kLiveness;
    options.devices.push_back(make_guarded_device());
    return options;
  }

  // What the bulk endpoint does for a rank.
  wire::Detached admit_rank(Descriptor socket) {
    co_await loop_.ready(socket.get(), POLLIN, kLiveness);
    Result<std::unique_ptr<wire::Pipe>> pipe = wire::accept_pipe(std::move(socket), Channel::kTcp);
    if (!pipe.ok()) co_return;
    wire::Conversation conversation(loop_, std::move(*pipe));
    v1::BulkRequest request;
    const Status status = co_await conversation.receive(request);
    const Ticket ticket = wire::decode(request.ticket());
    const std::string reply = wire::framed(v1::BulkReply());
    if (!status.ok() || !fabric_.admit(ticket).ok() ||
        !conversation.pipe().write(std::as_bytes(std::span(reply))).ok()) {
      co_return;
    }
    fabric_.attach(
        ticket, setting_.meddle ? setting_.meddle(conversation.release()) : conversation.release());
  }

  template <class Predicate>
  bool any_op(Predicate predicate) const {
    for (const auto& [number, session] : worker_.sessions()) {
      for (const Chain& chain : session->chains()) {
        if (std::ranges::any_of(chain.queue, predicate, &Op::wait)) return true;
        if (std::ranges::any_of(chain.posted, predicate, &Op::wait)) return true;
      }
    }
    return false;
  }

  // False if nothing will happen for so long.
  bool advance(Time horizon) {
    if (loop_.step()) return true;
    if (!any_op(is_work)) return loop_.skip_to_timer(horizon);
    loop_.await_task();
    return true;
  }

  // Returns whether all ops have ended.
  bool settle() {
    Time horizon;
    std::clock_t deadline = 0;
    for (std::optional<std::uint64_t> seen; any_op([](Wait) { return true; });) {
      const std::uint64_t progress =
          worker_.counters().ended_ops + worker_.places()[0].device->kernel_counts().compiles;
      if (std::exchange(seen, progress) != progress) {
        horizon = loop_.now() + kHorizon;
        deadline = std::clock() + kLongWork;
      }
      if (std::clock() > deadline) return false;
      if (advance(horizon)) continue;
      // Nobody here fetches an export, whose memory an op may be waiting for.
      const bool exports = std::ranges::any_of(worker_.sessions(), [](const auto& entry) {
        return entry.second->objects().oldest_export().has_value();
      });
      check_invariant(any_op([&](Wait wait) {
                        return wait == Wait::kRanks || wait == Wait::kPeer ||
                               (wait == Wait::kMemory && exports);
                      }),
                      "every op ends");
      return false;
    }
    check_invariant(std::ranges::all_of(clients_, &Client::has_its_credits), "all credits return");
    return true;
  }

  void close() {
    for (Client& client : clients_) client.close();
    const Time horizon = loop_.now() + kHorizon;
    while (!worker_.sessions().empty() || !fabric_.idle()) {
      check_invariant(advance(horizon), "a closed session and its groups go");
    }
    loop_.lose_patience();
    while (loop_.step()) continue;
    while (!worker_.catalog().empty()) {
      const std::string name = worker_.catalog().begin()->first;
      worker_.unpublish(name, {}).throw_if_failed();
    }
    check_invariant(std::ranges::all_of(clients_, &Client::has_its_replies), "all replies come");
    check_invariant(worker_.places()[0].memory->used_bytes() == 0, "all memory returns");
  }

  const Setting& setting_;
  Reached reached_;
  testing::Scratch scratch_;
  SimulatedLoop loop_;
  AbsentPeers peers_;
  Fabric fabric_{{loop_, loop_, Channel::kShm, kLiveness, {}, [](const std::string&) {
                    return Result<Descriptor>(wire::broken("there are no tunnels"));
                  }}};
  Worker worker_{loop_, peers_, fabric_, options()};
  std::list<Client> clients_;
};

}  // namespace

Setting Setting::choose(Choices& choices) {
  Setting setting;
  setting.fusion = choices.pick({Fusion::kHot, Fusion::kAlways, Fusion::kOff});
  setting.sharing = choices.pick({Sharing::kPrivate, Sharing::kPrivate, Sharing::kShareable});
  if (choices.one_in(4)) setting.memory_bytes = choices.pick({512 * kKiB, 64 * kKiB, 1 * kKiB});
  if (choices.one_in(16)) {
    setting.limits.*choices.pick({&Limits::chain_ops, &Limits::session_ops, &Limits::chain_bytes,
                                  &Limits::max_objects, &Limits::max_chains,
                                  &Limits::max_published}) = 1 + choices.below(16);
  }
  return setting;
}

Reached play(std::vector<std::vector<v1::Batch>> sessions, const Setting& setting) {
  spdlog::set_level(spdlog::level::off);
  if (std::getenv("FUZZ_PRINT") != nullptr) {
    for (const std::vector<v1::Batch>& batches : sessions) {
      for (const v1::Batch& batch : batches) {
        std::fprintf(stderr, "session %td: %s\n", &batches - sessions.data(),
                     batch.ShortDebugString().c_str());
      }
    }
  }
  return Rig(setting).play(sessions);
}

}  // namespace opchain::fuzz

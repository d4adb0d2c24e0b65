// The NCCL engine's side on the loop. NCCL needs every rank to make the same calls in the same
// order, so rank 0 leads: it announces each collective as it starts it.
#include <map>
#include <set>

#include "daemon/collective/nccl/communicator.h"

namespace opchain::daemon {
namespace nccl {
namespace {

constexpr std::uint32_t kLeader = 0;
constexpr std::size_t kUuidBytes = 16;

// The first byte of a message. NCCL is loaded only if all ranks' seats suit it, and listens only
// once all have loaded it.
enum class Word : char {
  kSeat = 's',    // To all: the GPU's UUID, and loopback_identity().
  kLoaded = 'l',  // To the leader.
  kId = 'i',      // From the leader: the ncclUniqueId.
  kFormed = 'f',  // To all.
  kNext = 'n',    // From the leader: the key of the next job.
};

using KeyWords = std::array<std::uint64_t, 2>;

std::string_view bytes_of(const auto& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T from_bytes(std::string_view bytes) {
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

Status abandoned() {
  return failure(
      ErrorCode::kFailed,
      "a collective was abandoned after it had started, which aborts NCCL's communicator");
}

class NcclEngine final : public Engine, private Communicator::Listener {
 public:
  NcclEngine(EngineHost host, Communicator::Setting setting)
      : host_(std::move(host)), setting_(std::move(setting)), seats_(host_.ranks) {
    const cuda::Context& context = cuda::context_of(*cuda::gpu_of(setting_.device));
    say_to_all(Word::kSeat, context.properties().uuid + loopback_identity());
  }
  NcclEngine(const NcclEngine&) = delete;
  NcclEngine& operator=(const NcclEngine&) = delete;
  ~NcclEngine() override {
    if (communicator_ != nullptr) communicator_->close(formed_.size() == host_.ranks);
  }

  std::string_view name() const override { return "nccl"; }
  bool serves(const Agreement& call) const override { return can_plan(call); }
  bool takes_device_memory() const override { return true; }

  std::unique_ptr<Run> prepare(Work work) override {
    const Key key = work.key;
    calls_.emplace(key, Pending{std::move(work)});
    return std::make_unique<NcclRun>(*this, key);
  }

  void hear(std::uint32_t from, std::string_view text) override {
    if (broken_) return;
    const Word word = text.empty() || from >= host_.ranks ? Word() : static_cast<Word>(text[0]);
    const std::string_view body = text.substr(text.empty() ? 0 : 1);
    if (word == Word::kSeat && body.size() > kUuidBytes && seats_[from].empty()) {
      seats_[from] = body;
      if (!std::ranges::contains(seats_, "")) review_seats();
    } else if (word == Word::kLoaded && host_.rank == kLeader && loaded_.insert(from).second) {
      if (loaded_.size() == host_.ranks) communicator_->identify();
    } else if (word == Word::kId && from == kLeader && body.size() == sizeof(ncclUniqueId) &&
               communicator_ != nullptr && !std::exchange(has_id_, true)) {
      communicator_->form(from_bytes<ncclUniqueId>(body));
    } else if (word == Word::kFormed && formed_.insert(from).second) {
      if (formed_.size() == host_.ranks) host_.ready();
    } else if (word == Word::kNext && from == kLeader && body.size() == sizeof(KeyWords)) {
      const auto words = from_bytes<KeyWords>(body);
      announced_.push_back({words[0], static_cast<std::uint32_t>(words[1])});
      launch_announced();
    } else {
      failed(failure(ErrorCode::kFailed, "rank {}'s NCCL engine sent a message out of turn", from));
    }
  }

 private:
  class NcclRun final : public Run {
   public:
    NcclRun(NcclEngine& engine, Key key) : engine_(engine), key_(key) {}
    NcclRun(const NcclRun&) = delete;
    NcclRun& operator=(const NcclRun&) = delete;
    ~NcclRun() override { engine_.forget(key_); }

    void start() override { engine_.start(key_); }

   private:
    NcclEngine& engine_;
    Key key_;
  };

  struct Pending {
    Work work;
    bool started = false;
  };

  void say(std::uint32_t to, Word word, std::string_view body = {}) {
    const std::string text = std::string(1, static_cast<char>(word)).append(body);
    to == host_.rank ? hear(to, text) : host_.tell(to, text);
  }
  // This rank last, so that the others get what follows from it afterwards.
  void say_to_all(Word word, std::string_view body = {}) {
    for (std::uint32_t n = 1; n <= host_.ranks; ++n)
      say((host_.rank + n) % host_.ranks, word, body);
  }

  void review_seats() {
    std::map<std::string_view, std::uint32_t> users;
    for (std::uint32_t rank = 0; rank < host_.ranks; ++rank) {
      const std::string_view seat = seats_[rank];
      if (const auto [user, is_new] = users.emplace(seat.substr(0, kUuidBytes), rank); !is_new) {
        return failed(invalid("NCCL needs a GPU for each rank, and ranks {} and {} share one",
                              user->second, rank));
      }
      if (seat.substr(kUuidBytes) != seats_[0].substr(kUuidBytes)) setting_.spans_hosts = true;
    }
    if (setting_.spans_hosts && !setting_.exposure.trusted_network) {
      return failed(failure(ErrorCode::kPermissionDenied,
                            "NCCL can't authenticate its peers, so between hosts it needs "
                            "`trusted_network: true`"));
    }
    Communicator::Listener& listener = *this;
    communicator_ = std::make_shared<Communicator>(setting_, listener);
    communicator_->load();
  }

  void start(Key key) {
    calls_.at(key).started = true;
    if (broken_) return;
    host_.rank == kLeader ? say_to_all(Word::kNext, bytes_of(KeyWords{key.sequence, key.step}))
                          : launch_announced();
  }

  // One that the leader has yet to announce does no harm, unless it then does.
  void forget(Key key) {
    calls_.erase(key);
    if (std::ranges::contains(announced_, key) || std::ranges::contains(launched_, key)) {
      failed(abandoned());
    }
  }

  void launch_announced() {
    for (; !announced_.empty(); announced_.pop_front()) {
      // Every rank had prepared it before the leader started it.
      const auto call = calls_.find(announced_.front());
      if (call == calls_.end() || communicator_ == nullptr) return failed(abandoned());
      if (!call->second.started) return;
      const Work& work = call->second.work;
      Buffers holds(work.inputs.begin(), work.inputs.end());
      holds.insert(holds.end(), work.outputs.begin(), work.outputs.end());
      launched_.push_back(work.key);
      communicator_->launch(plan(work, host_.rank), std::move(holds));
    }
  }

  void loaded() override { say(kLeader, Word::kLoaded); }
  void identified(const ncclUniqueId& id) override { say_to_all(Word::kId, bytes_of(id)); }
  void formed() override { say_to_all(Word::kFormed); }

  void finished() override {
    const auto call = calls_.extract(launched_.front());
    launched_.pop_front();
    if (call) call.mapped().work.done({});
  }

  // The end of the group gives the runs their outcomes.
  void failed(const Status& error) override {
    if (std::exchange(broken_, true)) return;
    if (communicator_ != nullptr) std::exchange(communicator_, nullptr)->close(false);
    host_.broke(error);
  }

  const EngineHost host_;
  Communicator::Setting setting_;
  // From when the seats suit it, until it is broken.
  std::shared_ptr<Communicator> communicator_;
  bool broken_ = false;

  // What the ranks have said.
  std::vector<std::string> seats_;
  std::set<std::uint32_t> loaded_;
  bool has_id_ = false;
  std::set<std::uint32_t> formed_;

  // From prepare() until done.
  std::map<Key, Pending> calls_;
  // In the leader's order: those that wait for a start() here, and those that the communicator has.
  std::deque<Key> announced_;
  std::deque<Key> launched_;
};

}  // namespace
}  // namespace nccl

Result<std::unique_ptr<Engine>> make_nccl_engine(EngineHost host, Device& device,
                                                 const Exposure& exposure,
                                                 std::shared_ptr<void> lease) {
  if (cuda::gpu_of(device) == nullptr) {
    return invalid("NCCL needs a GPU for each rank, and this one is on {}", device.name());
  }
  nccl::Communicator::Setting setting{host.loop,  device, exposure,        host.rank,
                                      host.ranks, false,  std::move(lease)};
  return std::unique_ptr<Engine>(
      std::make_unique<nccl::NcclEngine>(std::move(host), std::move(setting)));
}

}  // namespace opchain::daemon

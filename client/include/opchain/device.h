// A place where tensors live and ops run.
#pragma once

#include <opchain/future.h>
#include <opchain/shape.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace opchain {

namespace detail {
struct Access;
class Link;
}  // namespace detail

class Tensor;

// The tensors of a safetensors file, by name.
using TensorMap = std::map<std::string, Tensor>;

struct LoadOptions {
  // Which tensor of a safetensors file. Not needed if it has only one.
  std::string name = {};
  // Only tensor[index] is read.
  Index index = {};
};

// An op that a worker has from a plugin, for custom_op().
struct CustomOpInfo {
  std::string name;
  std::string summary;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
};

// One device of one worker, as reached through one session. If that session is lost, the device
// stays lost: Cluster::add() gives new ones.
class Device {
 public:
  // Such as "cpu:0" or "cuda:1".
  const std::string& name() const;
  // The hardware and the code path in use, for people.
  const std::string& description() const;
  // The address that the worker was dialled at.
  const std::string& address() const;
  // The worker's name in errors.
  const std::string& worker() const;
  // False once the worker is known to be lost, or the session closed.
  bool alive() const;
  std::vector<CustomOpInfo> custom_ops() const;

  // Files below the worker's data_dir, with the meanings of <opchain/files.h>. The data never
  // passes through the client.
  Tensor load(const std::string& path, const LoadOptions& options = {}) const;
  // Without `names`, this waits for the file's header.
  TensorMap load_tensors(const std::string& path, std::vector<std::string> names = {}) const;
  Future<std::vector<TensorInfo>> load_header(const std::string& path) const;
  // These two wait.
  void save(const std::string& path, const Tensor& tensor) const;
  void save(const std::string& path, const TensorMap& tensors) const;
  Future<void> save_async(const std::string& path, const Tensor& tensor) const;
  Future<void> save_async(const std::string& path, const TensorMap& tensors) const;

  // What any client has published on this device under `name`. If there is nothing, the tensor
  // fails with kNotFound.
  Tensor lookup(const std::string& name) const;
  // Withdraws the name. Tensors that were looked up stay valid.
  Future<void> unpublish(const std::string& name) const;

  bool operator==(const Device&) const = default;

 private:
  friend detail::Access;
  Device(std::shared_ptr<detail::Link> link, std::uint32_t index)
      : link_(std::move(link)), index_(index) {}

  std::shared_ptr<detail::Link> link_;
  std::uint32_t index_;
};

}  // namespace opchain

// Reading and writing .npy and safetensors files, for the client and the worker alike.
// All calls block on the disk. Errors name the file and, where there is one, the tensor.
#pragma once

#include <opchain/shape.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/status.h"
#include "core/tensor_view.h"

namespace opchain {

// An open file whose whole header has been checked.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  // Each has passed validate().
  virtual const std::vector<TensorInfo>& tensors() const = 0;
  // A position in tensors(). The empty name also finds a file's only tensor.
  virtual Result<std::size_t> find(std::string_view name) const = 0;

  // The type of tensor[index].
  virtual Result<TensorSpec> spec(std::size_t tensor, const Index& index) const = 0;
  // Fills `out` with tensor[index], dense and in native byte order, reading little else.
  virtual Status read(std::size_t tensor, const Index& index, std::byte* out,
                      const std::atomic<bool>& abandoned) const = 0;
};

// A file in the making. Unless commit() succeeds, it leaves no trace and any old file stays whole.
class TensorWriter {
 public:
  virtual ~TensorWriter() = default;

  // The tensors' elements, row-major, in the order that they were given and in pieces of any size.
  virtual Status append(std::span<const std::byte> bytes) = 0;
  // Syncs the complete file and puts it in place.
  virtual Status commit() = 0;
};

// Where paths are resolved. Thread-safe.
class Folder {
 public:
  // Any path that the process may use.
  static std::unique_ptr<Folder> anywhere();
  // Only paths that stay below `root`, whatever `..` or symbolic links they hold.
  static Result<std::unique_ptr<Folder>> confined(const std::filesystem::path& root);

  virtual ~Folder() = default;

  // The contents decide the format.
  virtual Result<std::unique_ptr<TensorReader>> open(const std::string& path) const = 0;
  // The extension decides the format: .npy takes one tensor without a name, and .safetensors any
  // number with distinct names.
  virtual Result<std::unique_ptr<TensorWriter>> create(
      const std::string& path, std::span<const TensorInfo> tensors) const = 0;
};

}  // namespace opchain

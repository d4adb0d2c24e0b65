// Files on the client's disk: .npy holds one tensor, and .safetensors any number by name. Device
// has the same functions for files on a worker's disk.
#pragma once

#include <opchain/tensor.h>

#include <filesystem>

namespace opchain {

// These read the file before they return. A malformed file throws kBadFile and makes no tensor.
Tensor load(const std::filesystem::path& path, const Device& device,
            const LoadOptions& options = {});
// All tensors, or just `names`.
TensorMap load_tensors(const std::filesystem::path& path, const Device& device,
                       const std::vector<std::string>& names = {});
std::vector<TensorInfo> load_header(const std::filesystem::path& path);

// A complete, synced file replaces the old one, or the old one stays. The extension chooses the
// format. These two wait.
void save(const std::filesystem::path& path, const Tensor& tensor);
void save(const std::filesystem::path& path, const TensorMap& tensors);
// Files are written in the order of the calls.
Future<void> save_async(const std::filesystem::path& path, const Tensor& tensor);
Future<void> save_async(const std::filesystem::path& path, const TensorMap& tensors);

}  // namespace opchain

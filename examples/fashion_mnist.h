// Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence) from its gzipped
// IDX files, as Debian's dataset-fashion-mnist installs them.
#pragma once

#include <zlib.h>

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion_mnist {

inline constexpr char kDebianFolder[] = "/usr/share/datasets/fashion-mnist";
inline constexpr std::int64_t kPixels = 28 * 28;

// The bytes after an IDX file's header.
inline std::vector<std::uint8_t> read_idx(const std::string& path, std::size_t header_bytes) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    throw std::runtime_error("cannot open " + path + "; Debian's dataset-fashion-mnist has it");
  }
  gzseek(file.get(), static_cast<z_off_t>(header_bytes), SEEK_SET);
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> block{};
  for (int count = 0; (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    bytes.insert(bytes.end(), block.begin(), block.begin() + count);
  }
  return bytes;
}

struct Set {
  // `name` is "train" or "t10k".
  Set(const std::string& folder, const std::string& name)
      : images(read_idx(folder + "/" + name + "-images-idx3-ubyte.gz", 16)),
        labels(read_idx(folder + "/" + name + "-labels-idx1-ubyte.gz", 8)) {
    if (labels.empty() || images.size() != labels.size() * kPixels) {
      throw std::runtime_error("the " + name + " files in " + folder + " are damaged");
    }
  }

  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};

}  // namespace fashion_mnist

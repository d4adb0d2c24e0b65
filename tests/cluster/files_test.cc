// Files on the client's disk and on the worker's. tests/unit/files covers the formats in depth.
#include <sys/resource.h>

#include "tests/cluster/cluster_test.h"

namespace {

// The same calls on either disk.
struct Disk {
  Disk(const TestCluster& test, bool remote)
      : folder(test.workers[0]->data()), device(test.devices[0]), remote(remote) {}

  oc::Tensor load(const std::string& name, const oc::LoadOptions& options = {}) const {
    return remote ? device.load(name, options) : oc::load(folder / name, device, options);
  }
  oc::TensorMap load_tensors(const std::string& name,
                             const std::vector<std::string>& names = {}) const {
    return remote ? device.load_tensors(name, names)
                  : oc::load_tensors(folder / name, device, names);
  }
  std::vector<oc::TensorInfo> header(const std::string& name) const {
    return remote ? device.load_header(name).get() : oc::load_header(folder / name);
  }
  template <class Tensors>
  oc::Future<void> save(const std::string& name, const Tensors& tensors) const {
    return remote ? device.save_async(name, tensors) : oc::save_async(folder / name, tensors);
  }

  const Scratch& folder;
  oc::Device device;
  bool remote;
};

std::string npy(char version, std::string header, const std::string& data) {
  header += '\n';
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

std::string safetensors(const std::string& header, std::size_t data_bytes) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header + std::string(data_bytes, '\0');
}

}  // namespace

TEST_CASE("tensors round-trip through files, whole and in part", "[heavy]") {
  const TestCluster test(1);
  const Disk disk(test, GENERATE(false, true));
  const oc::Tensor large = oc::reshape(oc::arange(3'000'000, disk.device), {1000, 3000});
  const oc::Tensor empty = oc::zeros({0, 7}, DType::kBFloat16, disk.device);
  disk.save("t.npy", oc::matrix_transpose(large)).get();
  disk.save("all.safetensors",
            oc::TensorMap{{"large", large}, {"empty", empty}, {"one", large[{0, 1}]}})
      .get();

  const bool same = ints(oc::matrix_transpose(disk.load("t.npy"))) == iota(3'000'000);
  CHECK(same);
  CHECK(ints(disk.load("t.npy", {.index = {oc::Slice{1, 3}, -1}})) == Ints{2'997'001, 2'997'002});
  CHECK(ints(disk.load("all.safetensors", {"large", {2, oc::Slice{.stop = 2}}})) ==
        Ints{6000, 6001});
  CHECK_THAT(disk.header("all.safetensors"),
             Catch::VectorContains(oc::TensorInfo{"empty", DType::kBFloat16, {0, 7}}));

  const oc::TensorMap all = disk.load_tensors("all.safetensors");
  CHECK(all.size() == 3);
  CHECK(all.at("empty").shape() == oc::Shape{0, 7});
  CHECK(all.at("one").item<std::int64_t>() == 1);
  CHECK(disk.load_tensors("all.safetensors", {"one", "one"}).size() == 1);
  CHECK(error_of([&] { disk.load("all.safetensors", {"absent"}).shape(); }).code() ==
        ErrorCode::kNotFound);
  test.cluster.sync();
}

TEST_CASE("a worker saves and loads tensors that are larger than its buffer for them") {
  const TestCluster test(1);
  const oc::Device& device = test.devices[0];
  constexpr std::int64_t kRow = 2'200'000;
  const Ints values = iota(2 * kRow);
  const oc::Tensor x = oc::asarray(values, {2, kRow}, device);
  device.save("x.npy", x);
  const auto loads = [&](const oc::Index& index, const oc::Shape& shape, const Ints& expected) {
    const oc::Tensor loaded = device.load("x.npy", {.index = index});
    return loaded.shape() == shape && ints(loaded) == expected;
  };
  const oc::Slice backwards{.step = -1};
  CHECK(loads({}, {2, kRow}, values));
  CHECK(loads({backwards, oc::kNewAxis, backwards}, {2, 1, kRow},
              Ints(values.rbegin(), values.rend())));
  CHECK(loads({-1}, {kRow}, Ints(values.begin() + kRow, values.end())));
  CHECK(loads({oc::kEllipsis, oc::Slice{5, 0, -3}}, {2, 2}, {5, 2, kRow + 5, kRow + 2}));
  CHECK(loads({1, 2}, {}, {kRow + 2}));
  CHECK(loads({oc::Slice{0, 0}}, {0, kRow}, {}));

  device.save("x.npy", x[backwards]);
  CHECK(loads({0}, {kRow}, Ints(values.begin() + kRow, values.end())));
  device.save("x.npy", oc::matrix_transpose(x)[oc::Slice{0, 2}]);
  CHECK(loads({}, {2, 2}, {0, kRow, 1, kRow + 1}));
}

TEST_CASE("ops and transfers can follow a load whose shape isn't known yet") {
  const TestCluster test(2);
  const oc::Device& device = test.devices[0];
  device.save("x.npy", oc::reshape(oc::arange(6, device), {2, 3}));

  const oc::Scope held_up;
  const oc::Tensor waiting = held_up.run([&] {
    const oc::Tensor obstacle = slow_op(test.cluster.devices()[0], 600s).to_device(device) + 1;
    return device.load("x.npy");
  });
  const oc::Tensor never =
      oc::Scope().run([&] { return oc::sum(waiting * 2).to_device(test.devices[1]); });
  const oc::Tensor x = device.load("x.npy");
  const oc::Tensor sums = oc::sum(x * 2, -1).to_device(test.devices[1]);
  const oc::Tensor wrong = x + oc::arange(4, device);
  CHECK(sums.shape() == oc::Shape{2});
  CHECK(ints(sums) == Ints{6, 24});
  CHECK_THROWS_WITH(wrong.shape(), Contains("add(int64(2, 3), int64(4,)) on worker w1"));
  CHECK_THROWS_WITH(floats(x * 1), Contains("int64, not float32"));
  held_up.cancel();
  CHECK(error_of([&] { never.dtype(); }).code() == ErrorCode::kCancelled);
}

TEST_CASE("a damaged safetensors file is refused by name, and makes no object", "[D1][cpu]") {
  const TestCluster test(1);
  const Disk disk(test, GENERATE(false, true));
  const auto entry = [](const std::string& name, const std::string& shape,
                        const std::string& range) {
    return '"' + name + R"(":{"dtype":"U8","shape":[)" + shape + R"(],"data_offsets":[)" + range +
           "]}";
  };
  const std::string first = '{' + entry("a", "4", "0,4") + ',';
  disk.folder.write("whole.safetensors", safetensors(first + entry("bad", "4", "4,8") + '}', 8));
  CHECK(disk.load_tensors("whole.safetensors").at("bad").size() == 4);

  for (const std::string& contents : {safetensors(first + entry("bad", "4", "4,8") + '}', 7),
                                      safetensors(first + entry("bad", "4", "2,6") + '}', 6),
                                      safetensors(first + entry("bad", "5", "4,8") + '}', 8)}) {
    disk.folder.write("x.safetensors", contents);
    const oc::Error error = error_of([&] { disk.load("x.safetensors", {"a"}).shape(); });
    CHECK(error.code() == ErrorCode::kBadFile);
    CHECK_THAT(error.what(), Contains("x.safetensors") && Contains("\"bad\""));
  }
  CHECK(test.workers[0]->becomes_empty());
}

TEST_CASE(".npy files are read in any order, endianness and version", "[D2]") {
  const TestCluster test(1);
  const Disk disk(test, GENERATE(false, true));
  const std::string columns("\0\1\0\4\0\2\0\5\0\3\1\6", 12);
  for (const char version : {1, 2, 3}) {
    disk.folder.write(
        "x.npy",
        npy(version, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }", columns));
    CHECK(disk.load("x.npy").fetch<std::int16_t>().get() ==
          std::vector<std::int16_t>{1, 2, 3, 4, 5, 262});
  }
  disk.folder.write("x.npy",
                    npy(1, "{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", "pickle"));
  CHECK_THROWS_WITH(disk.load("x.npy").shape(), Contains("x.npy") && Contains("object"));
}

TEST_CASE("a worker uses no file outside its data_dir", "[D3][cpu]") {
  const TestCluster test(1);
  const oc::Device& device = test.devices[0];
  const Scratch outside;
  const oc::Tensor x = oc::arange(3, device);
  oc::save(outside / "secret.npy", x);
  const std::string before = outside.read("secret.npy");
  std::filesystem::create_directory_symlink(outside.path(), test.workers[0]->data() / "link");

  for (const std::string& path : {"../" + outside.path().filename().string() + "/secret.npy",
                                  std::string("link/secret.npy"), outside / "secret.npy"}) {
    CHECK(error_of([&] { ints(device.load(path)); }).code() == ErrorCode::kPermissionDenied);
    CHECK(error_of([&] { device.save(path, x + 1); }).code() == ErrorCode::kPermissionDenied);
  }
  CHECK(outside.read("secret.npy") == before);
}

TEST_CASE("a save that runs out of room leaves the old file whole", "[D3]") {
  const TestCluster test(1);
  const oc::Device& device = test.devices[0];
  device.save("x.npy", oc::arange(3, device));
  const rlimit room{kMiB, kMiB};
  REQUIRE(::prlimit(test.workers[0]->process().pid(), RLIMIT_FSIZE, &room, nullptr) == 0);

  const oc::Error error = error_of([&] { device.save("x.npy", mebibytes(2, device)); });
  CHECK(error.code() == ErrorCode::kIo);
  CHECK_THAT(error.what(), Contains("x.npy"));
  CHECK(ints(device.load("x.npy")) == Ints{0, 1, 2});
  CHECK(std::ranges::distance(
            std::filesystem::directory_iterator(test.workers[0]->data().path())) == 1);
}

TEST_CASE("saves that nobody waits for land in order, or are reported, by the next sync") {
  const TestCluster test(1);
  const Disk disk(test, GENERATE(false, true));
  oc::Tensor x = oc::arange(on_simulator() ? 50'000 : 500'000, disk.device);
  for (int step = 0; step < 5; ++step) disk.save("x.npy", x += 1);
  x += 1;
  disk.save("no/such/folder.npy", x);
  CHECK_THROWS_WITH(test.cluster.sync(), Contains("no/such/folder.npy"));
  CHECK(disk.load("x.npy")[0].item<std::int64_t>() == 5);
}

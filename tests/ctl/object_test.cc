#include <cmath>

#include "tests/ctl/ctl.h"
#include "tests/support/skip.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::StartsWith;
using Catch::VectorContains;

struct OneWorker {
  Json inspect(const std::string& name) const {
    return ctl_json(worker, {"object", "inspect", "--", name}).at("object");
  }

  // `object VERB`, aimed at the only object of the only session.
  Words about_session_object(const std::string& verb) const {
    const Json objects = ctl_json(worker, {"object", "list"}).at("objects");
    REQUIRE(objects.size() == 1);
    return {"object",    verb,
            "--session", objects[0].at("session").dump(),
            "--id",      objects[0].at("id").dump()};
  }

  Scratch scratch;
  WorkerProcess worker{{.flags = {"--memory-limit", "128MiB"}}};
  Cluster cluster = worker.connect();
  Device device = devices_under_test(cluster)[0];
};

TEST_CASE_METHOD(OneWorker, "object list shows published objects, then sessions'") {
  CHECK(ctl_text(worker, {"object", "list"}) == "No objects.\n");
  publish("weights", ones({2, 3}, DType::kFloat32, device)).get();
  const Tensor held = ones({5}, DType::kInt8, device);
  cluster.sync();

  const Json objects = ctl_json(worker, {"object", "list"}).at("objects");
  REQUIRE(objects.size() == 2);
  CHECK(objects[0].at("name") == "weights");
  CHECK(objects[0].at("session").is_null());
  CHECK(objects[0].at("shape") == Json{2, 3});
  CHECK(objects[1].at("name").is_null());
  CHECK(objects[1].at("dtype") == "int8");

  const auto lines = lines_of(ctl_text(worker, {"object", "list", "--limit", "1"}));
  REQUIRE(lines.size() == 3);
  CHECK(lines[0] == "NAME SESSION ID DTYPE SHAPE STATE DEVICE STORAGE AGE HOLDER");
  CHECK_THAT(lines[1], StartsWith("weights - - float32 (2, 3) ready " + device.name()));
  CHECK(lines[2] == "Listed 1 of 2.");

  const auto only = [&](const Words& words) {
    const Json document = ctl_json(worker, words);
    CHECK(document.at("total") == 1);
    return document.at("objects").at(0).at("dtype");
  };
  CHECK(only({"object", "list", "--published"}) == "float32");
  CHECK(only({"object", "list", "--session", objects[1].at("session").dump()}) == "int8");
}

TEST_CASE_METHOD(OneWorker, "object inspect shows statistics and the first elements") {
  publish("x", asarray(std::vector<float>{1, 3, NAN, 2.5, 1.5, 2}, {2, 3}, device)).get();
  const Json x = inspect("x");
  CHECK(x.at("state") == "ready");
  CHECK(x.at("holder").at("pid") == ::getpid());
  CHECK(x.at("min") == 1);
  CHECK(x.at("max") == 3);
  CHECK(x.at("mean") == 2);
  CHECK(x.at("standard_deviation").get<double>() == Approx(std::sqrt(0.5)));
  CHECK(x.at("nan_count") == 1);
  CHECK(x.at("preview") == Json{1, 3, "NaN", 2.5, 1.5, 2});

  publish("long", arange(1000, device)).get();
  const auto lines = lines_of(ctl_text(worker, {"object", "inspect", "long"}));
  CHECK_THAT(lines, VectorContains<std::string>("Shape: (1000,)"));
  CHECK_THAT(lines, VectorContains<std::string>("Mean: 499.5"));
  CHECK_THAT(lines.back(), StartsWith("Preview: [0, 1, 2, ") && Catch::EndsWith(", ...]"));
}

TEST_CASE_METHOD(OneWorker, "object inspect and get read all of a large object") {
  std::vector<double> values(600'000, 1);
  values[300'000] = -5;
  values.back() = 7;
  publish("x", asarray(values, device)).get();
  const Json x = inspect("x");
  CHECK(x.at("min") == -5);
  CHECK(x.at("max") == 7);
  CHECK(x.at("mean") == 1);
  ctl_text(worker, {"object", "get", "x", "-o", scratch / "x.npy"});
  CHECK((load(scratch / "x.npy", device).fetch<double>().get() == values));
}

TEST_CASE_METHOD(OneWorker, "JSON keeps extreme values exact") {
  const auto preview = [&](const auto& values) {
    publish("x", asarray(values, device)).get();
    return inspect("x").at("preview").dump();
  };
  CHECK(preview(std::vector{UINT64_MAX}) == "[18446744073709551615]");
  CHECK(preview(std::vector{INT64_MIN + 1}) == "[-9223372036854775807]");
  CHECK(preview(std::vector{true, false}) == "[true,false]");
  CHECK(preview(std::vector{-INFINITY, 0.1F, INFINITY}) == R"(["-Infinity",0.1,"Infinity"])");
  CHECK(inspect("x").at("max") == "Infinity");
  CHECK(inspect("x").at("infinite_count") == 2);
  CHECK(preview(std::vector<float>{}) == "[]");
  CHECK(inspect("x").at("mean").is_null());
}

TEST_CASE_METHOD(OneWorker, "A failed object shows its error, and can't be copied") {
  const Tensor failed = floor_divide(ones({2}, DType::kInt32, device), 0);
  const Error error = error_of([&] { cluster.sync(); });

  const Json object = ctl_json(worker, about_session_object("inspect")).at("object");
  CHECK(object.at("state") == "failed");
  CHECK(object.at("error").at("message") == error.what());
  CHECK(object.at("preview").is_null());

  Words get = about_session_object("get");
  get.insert(get.end(), {"-o", scratch / "x.npy"});
  check_exit(ctl(worker, get), 1, std::string("has failed: ") + error.what());
  CHECK(std::filesystem::is_empty(scratch.path()));
}

TEST_CASE("An object on a lost GPU can't be read in any way, and says why", "[D9][gpu]") {
  if (!on_simulator()) skip("only the simulator's GPUs can be made to fail");
  const Scratch files;
  const WorkerProcess worker({.launcher = {"env", "SIMULATED_FAULT_FILE=" + (files / "fault")}});
  const Cluster cluster = worker.connect();
  const Device gpu = cluster.gpus()[0];
  const Tensor x = arange(10, gpu);
  publish("x", x).get();
  cluster.sync();
  files.write("fault", "");
  CHECK(error_of([&] { (x + 1).fetch().get(); }).code() == ErrorCode::kDeviceLost);

  check_exit(ctl(worker, {"object", "inspect", "x"}), 1, "cuda:0 is lost");
  check_exit(ctl(worker, {"object", "get", "x", "-o", files / "x.npy"}), 1, "cuda:0 is lost");
  CHECK(error_of([&] { gpu.save("x.npy", x); }).code() == ErrorCode::kDeviceLost);
  const Tensor moved = x.to_device(cluster.devices()[0]);
  CHECK(error_of([&] { moved.fetch().get(); }).code() == ErrorCode::kDeviceLost);
}

TEST_CASE_METHOD(OneWorker, "object get copies a session's view in row-major order") {
  const Tensor view = matrix_transpose(asarray(std::vector{1, 2, 3, 4, 5, 6}, {2, 3}, device));
  cluster.sync();
  Words get = about_session_object("get");
  get.insert(get.end(), {"--output", scratch / "x.safetensors"});
  CHECK_THAT(ctl_text(worker, get), Contains("int32(3, 2), 24 B"));
  CHECK(load(scratch / "x.safetensors", device, {.name = "tensor"}).fetch<int>().get() ==
        std::vector{1, 4, 2, 5, 3, 6});
}

TEST_CASE_METHOD(OneWorker, "A file comes back unchanged from put and get", "[K5][cpu]") {
  const Shape shape = GENERATE(Shape{}, Shape{0, 7}, Shape{3, 0}, Shape{2500, 1001});
  const std::int64_t size = shape.empty() ? 1 : shape[0] * shape[1];
  save(scratch / "in.npy", reshape(arange(size, device), shape));
  cluster.close();

  const Json put = ctl_json(worker, {"object", "put", scratch / "in.npy"}).at("object");
  CHECK(put.at("name") == "in");
  CHECK(put.at("shape") == shape);
  CHECK(worker.usage().sessions == 0);
  const Json got = ctl_json(worker, {"object", "get", "in", "-o", scratch / "out.npy"});
  CHECK(got.at("object").at("bytes") == size * 8);
  CHECK((scratch.read("out.npy") == scratch.read("in.npy")));
}

TEST_CASE_METHOD(OneWorker, "object put takes one tensor of a safetensors file") {
  const std::string file = scratch / "model.safetensors";
  opchain::save(file, {{"bias", full({}, 1, device)}, {"scale", full({}, 2, device)}});
  check_exit(ctl(worker, {"object", "put", file}), 4, R"(it holds "bias", "scale")");

  ctl_text(worker, {"object", "put", file, "--tensor", "bias"});
  CHECK(cluster.lookup("bias").item<std::int64_t>() == 1);
  ctl_text(worker, {"object", "put", file, "--tensor", "scale", "--name", "bias"});
  CHECK(cluster.lookup("bias").item<std::int64_t>() == 2);
}

TEST_CASE_METHOD(OneWorker, "A put that fails publishes nothing", "[D1][cpu]") {
  opchain::save(scratch / "big.safetensors", {{"x", ones({2 << 20}, DType::kUInt8, device)}});
  const WorkerProcess small({.flags = {"--memory-limit", "1MiB"}});
  const auto check = [&](const std::string& file, int status, const std::string& reason) {
    const Finished finished = ctl(small, {"object", "put", file});
    check_exit(finished, status, reason);
    CHECK(lines_of(finished.err).size() == 1);
  };
  std::string cut = scratch.read("big.safetensors");
  cut.pop_back();

  check(scratch.write("cut.safetensors", cut), 1, R"(cut short: tensor "x")");
  check(scratch / "none.npy", 4, "none.npy");
  check(scratch / "big.safetensors", 1, "2 MiB");
  CHECK(small.usage().published == 0);
  CHECK(small.becomes_empty());
}

TEST_CASE_METHOD(OneWorker, "A get that fails leaves the old file alone", "[cpu]") {
  publish("half", ones({4 << 20}, DType::kBFloat16, device)).get();
  const std::string file = scratch.write("x.npy", "old");
  check_exit(ctl(worker, {"object", "get", "half", "-o", file}), 2, "use .safetensors");
  check_exit(ctl(worker, {"object", "get", "other", "-o", file}), 4, "other");
  CHECK(scratch.read("x.npy") == "old");
}

TEST_CASE_METHOD(OneWorker, "object remove withdraws a name, and spares those who looked it up") {
  publish("x", full({}, 7, device)).get();
  const Tensor kept = cluster.lookup("x");
  CHECK_THAT(ctl_text(worker, {"object", "remove", "x"}), StartsWith(R"(Removed "x")"));
  CHECK(kept.item<std::int64_t>() == 7);

  const Finished again = ctl(worker, {"object", "remove", "x", "--json"});
  check_exit(again, 4, R"("x")");
  CHECK(Json::parse(again.out).at("errors").at(0).at("code") == "not_found");
}

TEST_CASE_METHOD(OneWorker, "Any name works, and stays text in all output", "[D10][cpu]") {
  const std::string name = GENERATE("\x1b[2J\"a\"\nb\\", "\u009b31m\x7f é", "status", "list",
                                    "3/17", "--json", "-", "[a,b]", "{}", "++");
  CAPTURE(name);
  const std::string file = scratch / "x.safetensors";
  publish(name, ones({1}, DType::kInt8, device)).get();
  CHECK(inspect(name).at("name") == name);
  CHECK(lines_of(ctl_text(worker, {"object", "list", "--published"})).size() == 2);

  std::string output = ctl_text(worker, {"object", "list"});
  output += ctl_text(worker, {"object", "list", "--json"});
  output += ctl_text(worker, {"object", "inspect", "--", name});
  output += ctl_text(worker, {"object", "get", "-o", file, "--", name});
  CHECK(load_header(file).at(0).name == name);
  output += ctl_text(worker, {"object", "put", file, "--name=" + name});
  CHECK(worker.usage().published == 1);
  output += ctl_text(worker, {"object", "remove", "--", name});
  output += ctl(worker, {"object", "remove", "--", name}).err;
  CHECK_THAT(output,
             !Contains("\x1b") && !Contains("\u009b") && !Contains("\x7f") && !Contains("\nb\\"));
}

TEST_CASE_METHOD(OneWorker, "An object may be named like a command without any escaping", "[cpu]") {
  const std::string name = GENERATE("status", "session", "list");
  publish(name, ones({1}, DType::kInt8, device)).get();
  CHECK(ctl_json(worker, {"object", "inspect", name}).at("object").at("name") == name);
}

}  // namespace
}  // namespace opchain::testing

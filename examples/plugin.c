/* A plugin with two ops that opchain lacks. Start a worker with --plugins libexample_plugin.so. */
#include <math.h>
#include <opchain/plugin.h>
#include <stdlib.h>

static int is(const opchain_tensor* x, int32_t dtype, int32_t rank) {
  return x->dtype == dtype && x->rank == rank;
}

static float element(const opchain_tensor* vector, int64_t position) {
  return ((const float*)vector->data)[position * vector->strides[0]];
}

static int compare(const void* a, const void* b) {
  const float x = *(const float*)a, y = *(const float*)b;
  return (x > y) - (x < y);
}

static void infer_median(opchain_call* call) {
  const opchain_tensor* x = &call->inputs[0];
  const int64_t width = call->integer_count == 1 ? call->integers[0] : 0;
  if (!is(x, OPCHAIN_FLOAT32, 1)) {
    call->fail(call, "takes a vector of float32");
  } else if (width < 1 || width % 2 == 0 || width > x->shape[0]) {
    call->fail(call, "takes one integer: an odd width, up to the vector's length");
  } else {
    const int64_t length = x->shape[0] - width + 1;
    call->set_output(call, 0, OPCHAIN_FLOAT32, 1, &length);
    call->set_scratch_bytes(call, width * sizeof(float));
  }
}

static void run_median(opchain_call* call) {
  const int64_t width = call->integers[0];
  float* window = call->scratch;
  float* medians = call->outputs[0].data;
  for (int64_t n = 0; n < call->outputs[0].shape[0] && !call->cancelled(call); ++n) {
    for (int64_t k = 0; k < width; ++k) {
      window[k] = element(&call->inputs[0], n + k);
      if (isnan(window[k])) {
        call->fail(call, "NaN has no place in an order");
        return;
      }
    }
    qsort(window, width, sizeof(float), compare);
    medians[n] = window[width / 2];
  }
}

static void infer_histogram(opchain_call* call) {
  const opchain_tensor* in = call->inputs;
  if (!is(&in[0], OPCHAIN_FLOAT32, 1) || !is(&in[1], OPCHAIN_FLOAT64, 0) ||
      !is(&in[2], OPCHAIN_FLOAT64, 0)) {
    call->fail(call, "takes a vector of float32 and two floats");
  } else if (call->integer_count != 1 || call->integers[0] < 1) {
    call->fail(call, "takes one integer: the number of bins");
  } else {
    call->set_output(call, 0, OPCHAIN_INT64, 1, call->integers);
    call->set_output(call, 1, OPCHAIN_INT64, 0, NULL);
  }
}

static void run_histogram(opchain_call* call) {
  const double low = *(const double*)call->inputs[1].data;
  const double high = *(const double*)call->inputs[2].data;
  const int64_t bins = call->integers[0];
  int64_t* counts = call->outputs[0].data;
  int64_t* outside = call->outputs[1].data;
  for (int64_t bin = 0; bin < bins; ++bin) counts[bin] = 0;
  *outside = 0;
  for (int64_t n = 0; n < call->inputs[0].shape[0]; ++n) {
    const double bin = (element(&call->inputs[0], n) - low) / (high - low) * (double)bins;
    ++*(bin >= 0 && bin < (double)bins ? &counts[(int64_t)bin] : outside);
  }
}

const opchain_plugin* opchain_get_plugin(void) {
  static const opchain_op ops[] = {
      {"example.running_median", "The median of each window of a vector", "cpu", 1, 1, infer_median,
       run_median},
      {"example.histogram", "Counts in equal bins from low up to high, and how many fall outside",
       "cpu", 3, 2, infer_histogram, run_histogram},
  };
  static const opchain_plugin plugin = {OPCHAIN_PLUGIN_VERSION, 2, ops};
  return &plugin;
}

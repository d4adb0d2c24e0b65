/* The C interface through which a shared library adds ops to a worker. docs/plugins.md has a guide.
 *
 * A plugin needs this header and no library. It runs inside the worker with all its rights, so a
 * crash in it is the worker's. No function may throw, and any may run on several threads at once.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(readability-identifier-naming) */
#ifdef __cplusplus
extern "C" {
#endif

/* A worker refuses a plugin that was built for a later version than its own. */
#define OPCHAIN_PLUGIN_VERSION 1

enum opchain_dtype {
  OPCHAIN_BOOL = 1, /* One byte, which is 0 or 1. */
  OPCHAIN_INT8,
  OPCHAIN_INT16,
  OPCHAIN_INT32,
  OPCHAIN_INT64,
  OPCHAIN_UINT8,
  OPCHAIN_UINT16,
  OPCHAIN_UINT32,
  OPCHAIN_UINT64,
  OPCHAIN_FLOAT16,
  OPCHAIN_BFLOAT16,
  OPCHAIN_FLOAT32,
  OPCHAIN_FLOAT64
};

typedef struct opchain_tensor {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /* In elements. Those of an input may be negative or 0, and an output is row-major. */
  const int64_t* strides;
  /* The element whose indices are all 0. An input must not be written. */
  void* data;
} opchain_tensor;

/* One use of an op. It, and all that it points to, lasts until the op's function returns. */
typedef struct opchain_call {
  /* A number that the client gave is a tensor of no dimensions. */
  const opchain_tensor* inputs;
  /* Constants, on which shapes may depend. */
  const int64_t* integers;
  int32_t integer_count;

  /* For `run`. The outputs and the scratch memory are uninitialised, and overlap nothing. */
  const opchain_tensor* outputs;
  void* scratch;
  /* The device's own stream, on which to order the work. A CPU has none, and the work is done when
   * `run` returns. On a GPU it is a CUstream, whose context is current, and all data is the GPU's.
   */
  void* stream;
  /* Nonzero once nobody wants the results. Long work should ask now and then, and return. */
  int (*cancelled)(const struct opchain_call*);

  /* For `infer`, which must describe every output. The shape is copied. */
  void (*set_output)(struct opchain_call*, int32_t output, int32_t dtype, int32_t rank,
                     const int64_t* shape);
  void (*set_scratch_bytes)(struct opchain_call*, size_t bytes);

  /* For both: fails the op's outputs. The message is copied, and should give the cause alone. */
  void (*fail)(struct opchain_call*, const char* message);
} opchain_call;

typedef struct opchain_op {
  /* Letters, digits and underscores, with a dot after the name of the plugin: "vision.nms". */
  const char* name;
  const char* summary;
  /* The kind of device that `run` is for: "cpu" or "cuda". On another, the op fails. */
  const char* device;
  int32_t input_count;
  int32_t output_count;
  /* The shape function. Its inputs have no strides and no data. It must be quick, and give the
   * same answer each time. */
  void (*infer)(opchain_call*);
  void (*run)(opchain_call*);
} opchain_op;

typedef struct opchain_plugin {
  int32_t version; /* OPCHAIN_PLUGIN_VERSION */
  int32_t op_count;
  const opchain_op* ops;
} opchain_plugin;

/* The one symbol that a plugin defines. The result must last for good. */
__attribute__((visibility("default"))) const opchain_plugin* opchain_get_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming) */

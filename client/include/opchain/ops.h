// Tensor ops, with the names, type promotion and results of the Python Array API standard.
// docs/ops.md has the details. An op's tensors must be on one device, where its result will be.
//
// Many are compositions of others. Those read their operands' shapes and dtypes, so they wait where
// Tensor::shape() does.
#pragma once

#include "opchain/creation.h"
#include "opchain/indexing.h"
#include "opchain/linear_algebra.h"
#include "opchain/manipulation.h"
#include "opchain/neural.h"
#include "opchain/pointwise.h"
#include "opchain/random.h"
#include "opchain/sorting.h"
#include "opchain/statistics.h"

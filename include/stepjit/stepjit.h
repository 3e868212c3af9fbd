// stepjit: a compiler for CPU training steps. This header includes the whole public API.
#ifndef STEPJIT_STEPJIT_H
#define STEPJIT_STEPJIT_H

#include <stepjit/checkpoint.h>
#include <stepjit/control.h>
#include <stepjit/core.h>
#include <stepjit/data.h>
#include <stepjit/distributed.h>
#include <stepjit/dlpack.h>
#include <stepjit/export.h>
#include <stepjit/function.h>
#include <stepjit/graph.h>
#include <stepjit/leaf.h>
#include <stepjit/module.h>
#include <stepjit/node.h>
#include <stepjit/ops.h>
#include <stepjit/random.h>
#include <stepjit/rewrite.h>
#include <stepjit/stress.h>
#include <stepjit/tensor.h>
#include <stepjit/text.h>
#include <stepjit/trace.h>
#include <stepjit/train.h>
#include <stepjit/weights.h>

#endif

#include "tilery_cann/host/inference.hpp"

#include <algorithm>

#include "tilery_cann/host/log.hpp"

using ge::GRAPH_FAILED;
using ge::GRAPH_SUCCESS;
using gert::Shape;

namespace tilery::cann {

ge::graphStatus reduce_dims(const Shape& shape, const std::vector<int64_t>& axes, bool keep,
                            Shape& out) {
  const auto rank = static_cast<int64_t>(shape.GetDimNum());
  if (Ops::Base::IsUnknownRank(shape) || (rank == 0 && !keep)) {
    out = shape;
    return GRAPH_SUCCESS;
  }
  const int64_t limit = std::max<int64_t>(rank, 1);
  std::vector<bool> is_reduced(limit);
  for (const int64_t axis : axes) {
    if (axis < -limit || axis >= limit) {
      OP_LOGE("", "axis %d is outside a shape of rank %d", axis, rank);
      return GRAPH_FAILED;
    }
    is_reduced[(axis + limit) % limit] = true;
  }
  Shape reduced;
  for (int64_t i = 0; i < rank; ++i) {
    if (keep || !is_reduced[i]) reduced.AppendDim(is_reduced[i] ? 1 : shape[i]);
  }
  out = reduced;
  return GRAPH_SUCCESS;
}

bool read_integers(const gert::Tensor* tensor, std::vector<int64_t>& values) {
  if (tensor == nullptr || tensor->GetAddr() == nullptr) return false;
  const auto read = [&](const auto* data) {
    values.assign(data, data + tensor->GetShapeSize());
    return true;
  };
  switch (tensor->GetDataType()) {
    case ge::DT_INT32: return read(tensor->GetData<int32_t>());
    case ge::DT_UINT32: return read(tensor->GetData<uint32_t>());
    case ge::DT_INT64:
    case ge::DT_UINT64: return read(tensor->GetData<int64_t>());
    default: return false;
  }
}

}  // namespace tilery::cann

namespace Ops::Base {

bool BroadcastShape(const Shape* a, const Shape* b, Shape* out) {
  if (IsUnknownRank(*a) || IsUnknownRank(*b)) {
    SetUnknownRank(*out);
    return true;
  }
  if (a->GetDimNum() < b->GetDimNum()) std::swap(a, b);
  Shape result = *a;
  for (size_t i = 0; i < b->GetDimNum(); ++i) {
    int64_t& kept = result[a->GetDimNum() - b->GetDimNum() + i];
    const int64_t other = (*b)[i];
    if (other == 1 || other == kept || (other == UNKNOWN_DIM && kept != 1)) continue;
    if (kept != 1 && kept != UNKNOWN_DIM) {
      OP_LOGE("", "the shapes %s and %s do not broadcast", ToString(*a), ToString(*b));
      return false;
    }
    kept = other;
  }
  *out = result;
  return true;
}

bool BroadcastShape(const std::vector<const Shape*>& shapes, Shape* out) {
  Shape result;
  for (const Shape* shape : shapes) {
    if (shape == nullptr || !BroadcastShape(&result, shape, &result)) return false;
  }
  if (!shapes.empty()) *out = result;
  return !shapes.empty();
}

graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs) {
  std::vector<const Shape*> shapes;
  for (size_t i = 0; i < inputs; ++i) shapes.push_back(context->GetInputShape(i));
  Shape* out = context->GetOutputShape(0);
  return out != nullptr && BroadcastShape(shapes, out) ? GRAPH_SUCCESS : GRAPH_FAILED;
}

graphStatus InferShape4Broadcast(gert::InferShapeContext* context) {
  return InferShape4Broadcast(context, 2);
}

graphStatus InferShape4Elewise(gert::InferShapeContext* context) {
  return InferShape4Broadcast(context, 1);
}

graphStatus InferShape4Reduce(gert::InferShapeContext* context) {
  const Shape* shape = context->GetInputShape(0);
  const gert::Tensor* axes = context->GetInputTensor(1);
  const bool* keep = context->GetAttrs()->GetBool(0);
  Shape* out = context->GetOutputShape(0);
  if (shape == nullptr || axes == nullptr || keep == nullptr || out == nullptr) return GRAPH_FAILED;
  const auto count = static_cast<int32_t>(axes->GetShapeSize());
  if (axes->GetDataType() == DT_INT32) return ReduceDims<int32_t>(shape, axes, count, *keep, out);
  if (axes->GetDataType() == DT_INT64) return ReduceDims<int64_t>(shape, axes, count, *keep, out);
  OP_LOGE("", "the axes are %s, but must be int32 or int64", ToString(axes->GetDataType()));
  return GRAPH_FAILED;
}

TilingBaseClass::TilingBaseClass(gert::TilingContext* context) : context_(context) {}

TilingBaseClass::~TilingBaseClass() = default;

graphStatus TilingBaseClass::DoTiling() {
  graphStatus status = GetShapeAttrsInfo();
  if (status == GRAPH_SUCCESS) status = GetPlatformInfo();
  if (status == GRAPH_SUCCESS && !IsCapable()) status = GRAPH_PARAM_INVALID;
  if (status == GRAPH_SUCCESS) status = DoOpTiling();
  if (status == GRAPH_SUCCESS) status = DoLibApiTiling();
  if (status == GRAPH_SUCCESS) status = GetWorkspaceSize();
  if (status == GRAPH_SUCCESS) status = PostTiling();
  if (status != GRAPH_SUCCESS) return status;
  context_->SetTilingKey(GetTilingKey());
  DumpTilingInfo();
  return GRAPH_SUCCESS;
}

}  // namespace Ops::Base

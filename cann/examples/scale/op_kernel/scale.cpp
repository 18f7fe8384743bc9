// y = factor * x, with a bug for docs/ascend.md to catch. -DMENDED takes it out.
#include "kernel_operator.h"
#include "scale_tiling.h"

using namespace AscendC;
using T = DTYPE_X;

extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, GM_ADDR /*workspace*/,
                                            GM_ADDR tiling_data) {
  REGISTER_TILING_DEFAULT(ScaleTilingData);
  GET_TILING_DATA(tiling, tiling_data);
  GlobalTensor<T> source;
  GlobalTensor<T> target;
  source.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(x));
  target.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(y));

  TPipe pipe;
  TQue<TPosition::VECIN, 2> loaded;
  TQue<TPosition::VECOUT, 2> scaled;
  pipe.InitBuffer(loaded, 2, tiling.per_tile * sizeof(T));
  pipe.InitBuffer(scaled, 2, tiling.per_tile * sizeof(T));

  const int64_t begin = GetBlockIdx() * tiling.per_block;
  const int64_t end = Std::min(begin + tiling.per_block, tiling.elements);
  for (int64_t at = begin; at < end; at += tiling.per_tile) {
    const uint32_t count = Std::min(tiling.per_tile, end - at);
    const DataCopyExtParams exactly(1, count * sizeof(T), 0, 0, 0);
    LocalTensor<T> in = loaded.AllocTensor<T>();
    DataCopyPad(in, source[at], exactly, {});
    loaded.EnQue(in);

    in = loaded.DeQue<T>();
    LocalTensor<T> out = scaled.AllocTensor<T>();
    Muls(out, in, static_cast<T>(tiling.factor), count);
    loaded.FreeTensor(in);
    scaled.EnQue(out);

    out = scaled.DeQue<T>();
#ifdef MENDED
    DataCopyPad(target[at], out, exactly);
#else
    DataCopy(target[at], out, count);
#endif
    scaled.FreeTensor(out);
  }
}

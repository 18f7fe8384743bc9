/* The C interface, for C99 and later. See docs/c.md.
 *
 * A program built with this header runs with every later release of the library. Names and
 * meanings are those of the C++ headers beside this one, which give each tensor's layout.
 *
 * A struct that begins with `struct_size` may gain members at its end. Zero all of it, set
 * struct_size to its sizeof, and fill in what you need: what has a default takes it if it is zero
 * or NULL. No call keeps a pointer to anything that it was given.
 *
 * tilery_plan_<operator> plans from sizes. tilery_plan_<operator>_for checks a call's inputs and
 * plans from them, as C++ does with problem_of.
 */
#ifndef TILERY_TILERY_H
#define TILERY_TILERY_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#define TILERY_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status ---- */

/* Later releases may add codes. Anything but TILERY_OK is a failure. */
typedef int32_t TileryStatus;
enum {
  TILERY_OK = 0,
  TILERY_REFUSED = 1, /* What C++ and Python raise as Error. */
  TILERY_OUT_OF_MEMORY = 2,
  TILERY_UNEXPECTED = 3
};

/* The text of this thread's latest failure, valid until its next; "" if there has been none. */
TILERY_API const char* tilery_last_error(void);

TILERY_API const char* tilery_version(void); /* The library's, such as "0.2.0". */

/* ---- Tensors and threads ---- */

enum {
  TILERY_BOOL = 1,
  TILERY_INT8 = 2,
  TILERY_INT16 = 3,
  TILERY_INT32 = 4,
  TILERY_INT64 = 5,
  TILERY_UINT8 = 6,
  TILERY_UINT16 = 7,
  TILERY_UINT32 = 8,
  TILERY_UINT64 = 9,
  TILERY_FLOAT16 = 10,
  TILERY_BFLOAT16 = 11,
  TILERY_FLOAT32 = 12,
  TILERY_FLOAT64 = 13
};

/* For a code that is no dtype, these give 0 and NULL. Names are NumPy's. */
TILERY_API int64_t tilery_dtype_size(int64_t dtype);
TILERY_API const char* tilery_dtype_name(int64_t dtype);

#define TILERY_MAX_RANK 8

/* Devices. */
#define TILERY_CPU 0
#define TILERY_CUDA(index) (0x10000 + (index))

/* Someone else's memory, seen as a tensor. Inputs are only read. This struct will never grow. */
typedef struct TileryTensor {
  void* data;
  int64_t dtype;
  int64_t rank;
  int64_t shape[TILERY_MAX_RANK];
  const int64_t* strides; /* In elements, one for each axis. NULL: dense, row-major. */
  int64_t device;
} TileryTensor;

typedef void (*TileryTask)(void* state, int worker);

/* What a call may use. Passing NULL for a context gives every default. */
typedef struct TileryContext {
  size_t struct_size;
  void* workspace; /* On the tensors' device, at any alignment. NULL: the call finds its own. */
  int64_t workspace_bytes;
  void* stream; /* A cudaStream_t. */
  /* Lends threads; NULL for the default ones. It must call task(state, w) once for each w in
   * [0, workers), in any order or at once, and return when all have returned. */
  void (*run_workers)(void* pool, int workers, TileryTask task, void* state);
  void* pool;
  int64_t concurrency; /* With run_workers: the most workers to ask for, at least 1. */
} TileryContext;

TILERY_API TileryStatus tilery_set_num_threads(int64_t count);
TILERY_API int64_t tilery_num_threads(void);

TILERY_API int64_t tilery_gpu_count(void);
/* Fails if a GPU kernel has met a bad value since the last call. It does not wait. */
TILERY_API TileryStatus tilery_check_gpu_inputs(void);

/* ---- Targets, plans and findings ----
 *
 * A call that makes a handle stores it through its last argument, or NULL if it fails. Handles
 * may be freed in any order, NULL too, and shared by threads that pass them as const. */

typedef struct TileryTarget TileryTarget; /* Wherever one is read, NULL means this CPU. */
typedef struct TileryPlan TileryPlan;
typedef struct TileryFindings TileryFindings;

/* "host", "cuda", "cuda:N", or a name from `tilery targets`. */
TILERY_API TileryStatus tilery_find_target(const char* name, TileryTarget** target);
TILERY_API TileryStatus tilery_set_target_cores(TileryTarget* target, int64_t cores,
                                                int64_t vector_cores);
/* Resizes one of the memories that it has, such as "ub". */
TILERY_API TileryStatus tilery_set_target_memory(TileryTarget* target, const char* memory,
                                                 int64_t bytes);
TILERY_API void tilery_free_target(TileryTarget* target);

/* The names in `tilery targets`, in turn; NULL past the last. */
TILERY_API const char* tilery_target_name(int64_t index);

enum { TILERY_TARGET_CPU = 0, TILERY_TARGET_ASCEND = 1, TILERY_TARGET_CUDA = 2 };

#define TILERY_MAX_MEMORIES 8

typedef struct TileryTargetInfo {
  size_t struct_size;
  const char* name;
  int64_t kind;
  int64_t cores;
  int64_t vector_cores;
  int64_t num_memories;
  const char* memory_names[TILERY_MAX_MEMORIES];
  int64_t memory_bytes[TILERY_MAX_MEMORIES];
  /* Optional from here on. */
  int64_t shared_cache_bytes;
  int64_t system_workspace_bytes;
  const char* isa;
  uint64_t features;
  const char* core_family;
} TileryTargetInfo;

TILERY_API TileryStatus tilery_new_target(const TileryTargetInfo* info, TileryTarget** target);
/* This target may not be NULL, since the description's pointers belong to it. */
TILERY_API TileryStatus tilery_describe_target(const TileryTarget* target, TileryTargetInfo* info);

/* Pointers in a description belong to the handle that it describes. */
typedef struct TileryPlanInfo {
  size_t struct_size;
  const char* op;
  int64_t workspace_bytes;
  int64_t cores;
  int64_t num_tiles;
  int64_t num_axes;
  const char* axes[TILERY_MAX_RANK];
  const char* kernel;
} TileryPlanInfo;

typedef struct TileryTileInfo {
  size_t struct_size;
  int64_t core;
  int64_t begin[TILERY_MAX_RANK];
  int64_t end[TILERY_MAX_RANK];
  double cost;
} TileryTileInfo;

TILERY_API TileryStatus tilery_describe_plan(const TileryPlan* plan, TileryPlanInfo* info);
TILERY_API TileryStatus tilery_describe_tile(const TileryPlan* plan, int64_t index,
                                             TileryTileInfo* info);
TILERY_API void tilery_free_plan(TileryPlan* plan);

/* Succeeds whether or not the plan is sound. It is if there are no findings. */
TILERY_API TileryStatus tilery_check(const TileryPlan* plan, TileryFindings** findings);
TILERY_API int64_t tilery_num_findings(const TileryFindings* findings); /* -1 for NULL. */
/* Each is NULL if there is no such finding. Kinds are "gap", "overlap", ... */
TILERY_API const char* tilery_finding_kind(const TileryFindings* findings, int64_t index);
TILERY_API const char* tilery_finding_message(const TileryFindings* findings, int64_t index);
TILERY_API void tilery_free_findings(TileryFindings* findings);

/* ---- Tilings: a plan as plain data, or your own operator's ----
 *
 * Each struct serves both to add a part and to read one. Adding ends the life of the pointers in
 * earlier descriptions. */

typedef struct TileryTiling TileryTiling;

typedef struct TileryTilingInfo {
  size_t struct_size;
  int64_t cores;
  int64_t num_axes;
  const char* axes[TILERY_MAX_RANK];
  /* Optional from here on. */
  int64_t align[TILERY_MAX_RANK];
  int64_t reduced[TILERY_MAX_RANK]; /* These two are true or false. */
  int64_t merged;
  int64_t merge_bytes;
  int64_t block[TILERY_MAX_RANK];
  int64_t workspace_bytes;
  const char* op; /* Default: "custom". */
  /* Only written. */
  int64_t num_regions;
  int64_t num_buffers;
  int64_t num_tiles;
} TileryTilingInfo;

typedef struct TileryRegionInfo {
  size_t struct_size;
  int64_t begin[TILERY_MAX_RANK];
  int64_t end[TILERY_MAX_RANK];
  /* If true, the work is only the points with low <= point[column_axis] - point[row_axis] <= high.
   */
  int64_t banded;
  int64_t row_axis;
  int64_t column_axis;
  int64_t low;
  int64_t high;
} TileryRegionInfo;

typedef struct TileryBufferInfo {
  size_t struct_size;
  const char* memory;
  const char* name;
  int64_t bytes;
  int64_t copies; /* Default: 1. */
} TileryBufferInfo;

TILERY_API TileryStatus tilery_new_tiling(const TileryTilingInfo* info, const TileryTarget* target,
                                          TileryTiling** tiling);
TILERY_API TileryStatus tilery_tiling_of_plan(const TileryPlan* plan, TileryTiling** tiling);
TILERY_API TileryStatus tilery_add_region(TileryTiling* tiling, const TileryRegionInfo* info);
TILERY_API TileryStatus tilery_add_buffer(TileryTiling* tiling, const TileryBufferInfo* info);
TILERY_API TileryStatus tilery_add_tile(TileryTiling* tiling, const TileryTileInfo* info);
TILERY_API TileryStatus tilery_add_kernel(TileryTiling* tiling, const char* name);

TILERY_API TileryStatus tilery_describe_tiling(const TileryTiling* tiling, TileryTilingInfo* info);
TILERY_API TileryStatus tilery_tiling_region(const TileryTiling* tiling, int64_t index,
                                             TileryRegionInfo* info);
TILERY_API TileryStatus tilery_tiling_buffer(const TileryTiling* tiling, int64_t index,
                                             TileryBufferInfo* info);
TILERY_API TileryStatus tilery_tiling_tile(const TileryTiling* tiling, int64_t index,
                                           TileryTileInfo* info);
TILERY_API TileryStatus tilery_tiling_target(const TileryTiling* tiling, TileryTarget** target);
/* The kernel that runs the tiles, and then the others that a call may need; NULL past the last. */
TILERY_API const char* tilery_tiling_kernel(const TileryTiling* tiling, int64_t index);

TILERY_API TileryStatus tilery_check_tiling(const TileryTiling* tiling, TileryFindings** findings);
/* `count` must be the number of cores. */
TILERY_API TileryStatus tilery_core_loads(const TileryTiling* tiling, double* loads, int64_t count);
TILERY_API void tilery_free_tiling(TileryTiling* tiling);

/* ---- Attention ----
 *
 * Here and below, an operator that is given a plan and a workspace allocates nothing. Given NULL
 * for its plan, it plans for itself. */

enum { TILERY_CAUSAL_NONE = 0, TILERY_CAUSAL_BOTTOM_RIGHT = 1, TILERY_CAUSAL_TOP_LEFT = 2 };

typedef struct TileryAttentionProblem {
  size_t struct_size;
  int64_t num_requests;
  const int64_t* q_lens;
  const int64_t* kv_lens;
  int64_t q_heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t dtype;
  /* Optional from here on. */
  int64_t value_dim;
  int64_t causal;
  const int64_t* window; /* Two: left and right, each -1 for no limit. */
  const int64_t* kv_starts;
  int64_t upper_bounds; /* True or false. */
  int64_t max_queries;
  int64_t cache_dtype; /* Of k and v: `dtype`, or int8. Default: either. */
  int64_t invariant;   /* True or false. */
  const int64_t* kv_origins;
  int64_t shared_prefix;
} TileryAttentionProblem;

typedef struct TileryAttentionArgs {
  size_t struct_size;
  const TileryTensor* q;
  const TileryTensor* k;
  const TileryTensor* v;
  const TileryTensor* out;
  /* Optional from here on. */
  const TileryTensor* lse;
  /* These three are [B]: dense int64 on the CPU, or int32 or int64 on a GPU. */
  const TileryTensor* q_lens;
  const TileryTensor* kv_lens;
  const TileryTensor* kv_starts;
  const TileryTensor* page_table;
  int64_t causal;
  const int64_t* window;
  const TileryTensor* mask;
  const double* softcap;
  const double* scale;
  const TileryTensor* alibi_slopes;
  const TileryTensor* sinks;
  const TileryTensor* k_scale;
  const TileryTensor* v_scale;
  int64_t invariant;              /* True or false. */
  const TileryTensor* kv_origins; /* [B], dense int64 on the CPU. */
  int64_t shared_prefix;
} TileryAttentionArgs;

TILERY_API TileryStatus tilery_plan_attention(const TileryAttentionProblem* problem,
                                              const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_attention_for(const TileryAttentionArgs* args,
                                                  const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_attention(const TileryPlan* plan, const TileryAttentionArgs* args,
                                         const TileryContext* context);

typedef struct TileryAppendKvArgs {
  size_t struct_size;
  const TileryTensor* k;
  const TileryTensor* v;
  const TileryTensor* k_cache;
  const TileryTensor* v_cache;
  const TileryTensor* cache_lens; /* As attention's lengths. */
  /* Optional from here on. */
  const TileryTensor* new_lens; /* Dense int64, on the CPU. */
  const TileryTensor* page_table;
  const TileryTensor* k_scale;
  const TileryTensor* v_scale;
  int64_t fixed_scales; /* True or false. */
  const TileryTensor* k_offset;
  const TileryTensor* rotary_cos;
  const TileryTensor* rotary_sin;
  int64_t rotary_in_halves; /* True: a pair lies half the turned elements apart. False: adjacent. */
  const TileryTensor* q;    /* Turned in place. */
} TileryAppendKvArgs;

TILERY_API TileryStatus tilery_append_kv(const TileryAppendKvArgs* args,
                                         const TileryContext* context);

/* outs and lses each hold `count` tensors: the results over different keys. */
TILERY_API TileryStatus tilery_merge_attention(const TileryTensor* outs, const TileryTensor* lses,
                                               int64_t count, const TileryTensor* out,
                                               const TileryTensor* lse,
                                               const TileryContext* context);

/* ---- The look-up-table matmul ---- */

typedef struct TileryLutWeights TileryLutWeights;

/* In these calls, scales may be NULL. */
TILERY_API TileryStatus tilery_lut_pack(const TileryTensor* codes, const TileryTensor* tables,
                                        const TileryTensor* scales, int64_t bits, int64_t group_n,
                                        int64_t group_k, TileryLutWeights** weights);
TILERY_API TileryStatus tilery_lut_quantize(const TileryTensor* weight, int64_t bits,
                                            int64_t group_size, TileryLutWeights** weights);
/* blocks: uint8 [N, bytes of a row], or [E, N, bytes of a row]. type: such as "Q4_K" or "Q8_0". */
TILERY_API TileryStatus tilery_lut_from_gguf(const TileryTensor* blocks, const char* type,
                                             TileryLutWeights** weights);
/* The types that it takes, in turn; NULL past the last. */
TILERY_API const char* tilery_lut_gguf_type(int64_t index);
/* Writes the blocks that the weights were made of. */
TILERY_API TileryStatus tilery_lut_to_gguf(const TileryLutWeights* weights, const char* type,
                                           const TileryTensor* blocks);

/* The arguments of one of tilery_lut_pack, tilery_lut_quantize and tilery_lut_from_gguf, for a
 * caller that lends threads. Set exactly one of `codes`, `weight` and `blocks`. */
typedef struct TileryLutSource {
  size_t struct_size;
  const TileryTensor* codes;
  const TileryTensor* tables;
  const TileryTensor* scales;
  const TileryTensor* weight;
  int64_t bits;
  int64_t group_n;
  int64_t group_k; /* With `weight`, the group size. Default: 32. */
  const TileryTensor* blocks;
  const char* type;
} TileryLutSource;

TILERY_API TileryStatus tilery_lut_from_source(const TileryLutSource* source,
                                               const TileryContext* context,
                                               TileryLutWeights** weights);

/* The stored form. codes: uint8 [N, ceil(K * bits / 8)]. tables: int8 [ceil(N / group_n),
 * ceil(K / group_k), 2^bits]. scales: floats [N, ceil(K / group_k)]. */
TILERY_API TileryStatus tilery_lut_from_arrays(const TileryTensor* codes,
                                               const TileryTensor* tables,
                                               const TileryTensor* scales, int64_t k, int64_t bits,
                                               int64_t group_n, int64_t group_k,
                                               TileryLutWeights** weights);

/* Those arrays, and the others that format 2 may have. docs/weights.md gives their shapes. */
typedef struct TileryLutPlanes {
  size_t struct_size;
  int64_t k;
  int64_t bits;
  int64_t group_n;
  int64_t group_k;
  const TileryTensor* codes;
  const TileryTensor* tables;
  /* Optional from here on. */
  const TileryTensor* scales;
  const TileryTensor* subscales;
  const TileryTensor* mins;
  const TileryTensor* zeros;
  const TileryTensor* order;
} TileryLutPlanes;

TILERY_API TileryStatus tilery_lut_from_planes(const TileryLutPlanes* planes,
                                               const TileryContext* context,
                                               TileryLutWeights** weights);
TILERY_API TileryStatus tilery_lut_to_arrays(const TileryLutWeights* weights,
                                             const TileryTensor* codes, const TileryTensor* tables,
                                             const TileryTensor* scales);
/* Gives the dtype and the shape of the array called `name`, with no data. If the weights have no
 * such array, its dtype is 0. */
TILERY_API TileryStatus tilery_describe_lut_plane(const TileryLutWeights* weights, const char* name,
                                                  TileryTensor* plane);
/* Writes each array that the weights have. It reads only the tensors of `planes`. */
TILERY_API TileryStatus tilery_lut_to_planes(const TileryLutWeights* weights,
                                             const TileryLutPlanes* planes);
TILERY_API TileryStatus tilery_lut_dequantize(const TileryLutWeights* weights,
                                              const TileryTensor* out);
TILERY_API TileryStatus tilery_lut_dequantize_rows(const TileryLutWeights* weights,
                                                   const TileryTensor* rows,
                                                   const TileryTensor* out);
TILERY_API TileryStatus tilery_lut_expert(const TileryLutWeights* weights, int64_t index,
                                          TileryLutWeights** expert);
TILERY_API TileryStatus tilery_lut_to_device(const TileryLutWeights* weights, int64_t device,
                                             TileryLutWeights** moved);

typedef struct TileryLutWeightsInfo {
  size_t struct_size;
  int64_t n;
  int64_t k;
  int64_t bits;
  int64_t group_n;
  int64_t group_k;
  int64_t scale_dtype; /* 0 if there are no scales. */
  int64_t nbytes;
  int64_t device;
  int64_t experts; /* 0 for a plain matrix. */
  int64_t format;
  int64_t table_range[2];
} TileryLutWeightsInfo;

TILERY_API TileryStatus tilery_describe_lut_weights(const TileryLutWeights* weights,
                                                    TileryLutWeightsInfo* info);
TILERY_API void tilery_free_lut_weights(TileryLutWeights* weights);

typedef struct TileryLutMatmulProblem {
  size_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t bits;
  int64_t group_n;
  int64_t group_k;
  const int64_t* table_range; /* Optional. Two: the lowest and the highest entry of any table. */
  int64_t format; /* Optional. As in TileryLutWeightsInfo; only a GPU's plan needs it. */
} TileryLutMatmulProblem;

typedef struct TileryLutMatmulArgs {
  size_t struct_size;
  const TileryTensor* x;
  const TileryLutWeights* weights;
  const TileryTensor* out;
  /* Optional from here on. */
  const TileryTensor* bias;
  const TileryTensor* scale;
  const TileryTensor* offset;
} TileryLutMatmulArgs;

TILERY_API TileryStatus tilery_plan_lut_matmul(const TileryLutMatmulProblem* problem,
                                               const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_lut_matmul_for(const TileryLutMatmulArgs* args,
                                                   const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_lut_matmul(const TileryPlan* plan, const TileryLutMatmulArgs* args,
                                          const TileryContext* context);

typedef struct TileryLutLinearArgs {
  size_t struct_size;
  const TileryTensor* x;
  const TileryLutWeights* weights;
  const TileryTensor* out;
  const TileryTensor* bias; /* Optional. */
} TileryLutLinearArgs;

TILERY_API TileryStatus tilery_plan_lut_linear(const TileryLutMatmulProblem* problem,
                                               const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_lut_linear_for(const TileryLutLinearArgs* args,
                                                   const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_lut_linear(const TileryPlan* plan, const TileryLutLinearArgs* args,
                                          const TileryContext* context);

/* ---- Quantised experts: see lut_moe.hpp ---- */

/* What a plan knows of some weights, beside their sizes. */
typedef struct TileryLutForm {
  size_t struct_size;
  int64_t bits;
  int64_t group_n;
  int64_t group_k;
  const int64_t* table_range; /* Optional. As in TileryLutMatmulProblem. */
} TileryLutForm;

typedef struct TileryLutGroupedLinearProblem {
  size_t struct_size;
  int64_t m;
  int64_t experts;
  int64_t n;
  int64_t k;
  const TileryLutForm* weights;
} TileryLutGroupedLinearProblem;

typedef struct TileryLutGroupedLinearArgs {
  size_t struct_size;
  const TileryTensor* x;
  const TileryLutWeights* weights;
  const TileryTensor* offsets;
  const TileryTensor* out;
  const TileryTensor* bias; /* Optional. */
} TileryLutGroupedLinearArgs;

TILERY_API TileryStatus tilery_plan_lut_grouped_linear(const TileryLutGroupedLinearProblem* problem,
                                                       const TileryTarget* target,
                                                       TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_lut_grouped_linear_for(const TileryLutGroupedLinearArgs* args,
                                                           const TileryTarget* target,
                                                           TileryPlan** plan);
TILERY_API TileryStatus tilery_lut_grouped_linear(const TileryPlan* plan,
                                                  const TileryLutGroupedLinearArgs* args,
                                                  const TileryContext* context);

typedef struct TileryLutMoeProblem {
  size_t struct_size;
  int64_t tokens;
  int64_t top_k;
  int64_t experts;
  int64_t hidden;
  int64_t intermediate;
  const TileryLutForm* gate;
  const TileryLutForm* up;
  const TileryLutForm* down;
} TileryLutMoeProblem;

typedef struct TileryLutMoeArgs {
  size_t struct_size;
  const TileryTensor* x;
  const TileryTensor* topk_idx;
  const TileryTensor* topk_weights;
  const TileryLutWeights* gate;
  const TileryLutWeights* up;
  const TileryLutWeights* down;
  const TileryTensor* out;
  /* Optional from here on. */
  const char* activation; /* "silu", "gelu", "gelu_tanh", "relu" or "swiglu_oai". */
  double limit;
  const TileryTensor* gate_bias;
  const TileryTensor* up_bias;
  const TileryTensor* down_bias;
} TileryLutMoeArgs;

TILERY_API TileryStatus tilery_plan_lut_moe(const TileryLutMoeProblem* problem,
                                            const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_lut_moe_for(const TileryLutMoeArgs* args,
                                                const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_lut_moe(const TileryPlan* plan, const TileryLutMoeArgs* args,
                                       const TileryContext* context);

/* ---- Sparse convolution ----
 *
 * Triples are (D, H, W). A stride or a dilation of three zeros means three ones. */

typedef struct TilerySparseMap TilerySparseMap;

typedef struct TilerySparseGeometry {
  size_t struct_size;
  int64_t spatial_shape[3];
  int64_t kernel_size[3];
  /* Optional from here on. */
  int64_t stride[3];
  int64_t padding[3];
  int64_t dilation[3];
  int64_t submanifold; /* These two are true or false. */
  int64_t transposed;
  int64_t output_padding[3];
  int64_t allow_duplicates; /* True or false. */
} TilerySparseGeometry;

/* On a GPU, the context's stream must outlive the map. */
TILERY_API TileryStatus tilery_sparse_map(const TileryTensor* indices,
                                          const TilerySparseGeometry* geometry,
                                          const TileryContext* context, TilerySparseMap** map);
TILERY_API TileryStatus tilery_invert_sparse_map(const TilerySparseMap* map,
                                                 const TileryContext* context,
                                                 TilerySparseMap** inverse);

typedef struct TilerySparseMapInfo {
  size_t struct_size;
  int64_t num_outputs;
  const int32_t* out_indices; /* [num_outputs, 4], on `device`. */
  int64_t out_shape[3];
  int64_t num_pairs;
  int64_t device;
} TilerySparseMapInfo;

TILERY_API TileryStatus tilery_describe_sparse_map(const TilerySparseMap* map,
                                                   TilerySparseMapInfo* info);
TILERY_API void tilery_free_sparse_map(TilerySparseMap* map);

typedef struct TilerySparseConv3dProblem {
  size_t struct_size;
  const TilerySparseMap* map;
  int64_t in_channels;
  int64_t out_channels;
  int64_t dtype;
} TilerySparseConv3dProblem;

typedef struct TilerySparseConv3dArgs {
  size_t struct_size;
  const TileryTensor* features;
  const TileryTensor* weight;
  const TilerySparseMap* map;
  const TileryTensor* out;
  /* Optional from here on. */
  const TileryTensor* bias;
  int64_t relu; /* True or false. */
} TilerySparseConv3dArgs;

TILERY_API TileryStatus tilery_plan_sparse_conv3d(const TilerySparseConv3dProblem* problem,
                                                  const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_sparse_conv3d_for(const TilerySparseConv3dArgs* args,
                                                      const TileryTarget* target,
                                                      TileryPlan** plan);
TILERY_API TileryStatus tilery_sparse_conv3d(const TileryPlan* plan,
                                             const TilerySparseConv3dArgs* args,
                                             const TileryContext* context);

typedef struct TilerySparseConv3dWeightGradArgs {
  size_t struct_size;
  const TileryTensor* features;
  const TileryTensor* grad_out;
  const TilerySparseMap* map;
  const TileryTensor* grad_weight;
  const TileryTensor* grad_bias; /* Optional. */
} TilerySparseConv3dWeightGradArgs;

TILERY_API TileryStatus tilery_plan_sparse_conv3d_weight_grad(
    const TilerySparseConv3dProblem* problem, const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_sparse_conv3d_weight_grad_for(
    const TilerySparseConv3dWeightGradArgs* args, const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_sparse_conv3d_weight_grad(
    const TileryPlan* plan, const TilerySparseConv3dWeightGradArgs* args,
    const TileryContext* context);

TILERY_API TileryStatus tilery_sparse_max_pool(const TileryTensor* features,
                                               const TilerySparseMap* map, const TileryTensor* out,
                                               const TileryContext* context);
TILERY_API TileryStatus tilery_sparse_avg_pool(const TileryTensor* features,
                                               const TilerySparseMap* map, const TileryTensor* out,
                                               const TileryContext* context);

typedef struct TilerySparsePoolGradArgs {
  size_t struct_size;
  const TileryTensor* features; /* Only a max pool reads them. */
  const TileryTensor* grad_out;
  const TilerySparseMap* map;
  const TileryTensor* grad_features;
} TilerySparsePoolGradArgs;

TILERY_API TileryStatus tilery_sparse_max_pool_grad(const TilerySparsePoolGradArgs* args,
                                                    const TileryContext* context);
TILERY_API TileryStatus tilery_sparse_avg_pool_grad(const TilerySparsePoolGradArgs* args,
                                                    const TileryContext* context);

enum {
  TILERY_VOXEL_MEAN = 0,
  TILERY_VOXEL_SUM = 1,
  TILERY_VOXEL_FIRST = 2,
  TILERY_VOXEL_NONE = 3 /* Lists the points, and needs max_points. */
};

typedef struct TileryVoxels TileryVoxels;

typedef struct TileryVoxelizeArgs {
  size_t struct_size;
  const TileryTensor* points;
  double voxel_size[3]; /* These three are (x, y, z). */
  double lowest[3];
  double highest[3];
  /* Optional from here on. */
  int64_t reduce;
  int64_t max_points;
  int64_t max_voxels;
} TileryVoxelizeArgs;

/* Each array is dense. */
typedef struct TileryVoxelsInfo {
  size_t struct_size;
  int64_t num_voxels;
  const float* features;       /* [num_voxels, C], or [num_voxels, max_points, C] */
  const int32_t* indices;      /* [num_voxels, 4] */
  const int32_t* counts;       /* [num_voxels] */
  const int32_t* point_voxels; /* [points] */
  int64_t spatial_shape[3];
  int64_t dropped;
} TileryVoxelsInfo;

TILERY_API TileryStatus tilery_voxelize(const TileryVoxelizeArgs* args, TileryVoxels** voxels);
TILERY_API TileryStatus tilery_describe_voxels(const TileryVoxels* voxels, TileryVoxelsInfo* info);
TILERY_API void tilery_free_voxels(TileryVoxels* voxels);

typedef struct TilerySparseConv3dPairsProblem {
  size_t struct_size;
  int64_t num_voxels;
  int64_t kernel_size[3];
} TilerySparseConv3dPairsProblem;

typedef struct TilerySparseConv3dPairsArgs {
  size_t struct_size;
  const TileryTensor* indices;
  const TileryTensor* indices_out;
  const TileryTensor* indices_pair;
  int64_t kernel_size[3];
  int64_t batch_size;
  int64_t out_spatial_shape[3];
  /* Optional from here on. */
  int64_t stride[3];
  int64_t padding[3];
} TilerySparseConv3dPairsArgs;

TILERY_API TileryStatus tilery_plan_sparse_conv3d_pairs(
    const TilerySparseConv3dPairsProblem* problem, const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_sparse_conv3d_pairs_for(const TilerySparseConv3dPairsArgs* args,
                                                            const TileryTarget* target,
                                                            TileryPlan** plan);
TILERY_API TileryStatus tilery_sparse_conv3d_pairs(const TileryPlan* plan,
                                                   const TilerySparseConv3dPairsArgs* args,
                                                   const TileryContext* context);

/* ---- Mixtures of experts ---- */

typedef struct TileryDispatchLayoutProblem {
  size_t struct_size;
  int64_t num_tokens;
  int64_t num_topk;
  int64_t num_experts;
  int64_t num_ranks;
  int64_t uneven; /* True if the calls will have expert_ranks. */
} TileryDispatchLayoutProblem;

typedef struct TileryDispatchLayoutArgs {
  size_t struct_size;
  const TileryTensor* topk_idx;
  int64_t num_experts;
  int64_t num_ranks;
  const TileryTensor* per_rank;
  const TileryTensor* per_expert;
  const TileryTensor* is_token_in_rank;
  /* Optional from here on. */
  int64_t ignore_invalid; /* True or false. */
  const TileryTensor* expert_ranks;
} TileryDispatchLayoutArgs;

TILERY_API TileryStatus tilery_plan_dispatch_layout(const TileryDispatchLayoutProblem* problem,
                                                    const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_dispatch_layout_for(const TileryDispatchLayoutArgs* args,
                                                        const TileryTarget* target,
                                                        TileryPlan** plan);
TILERY_API TileryStatus tilery_dispatch_layout(const TileryPlan* plan,
                                               const TileryDispatchLayoutArgs* args,
                                               const TileryContext* context);

/* The four outputs are dense int32. Groups are experts or, if num_ranks is given, ranks. */
typedef struct TileryDispatchSlotsArgs {
  size_t struct_size;
  const TileryTensor* topk_idx;
  int64_t num_experts;
  const TileryTensor* slots;   /* [tokens, top_k], or [tokens, num_ranks] */
  const TileryTensor* sources; /* [most rows]; those not needed are -1. */
  const TileryTensor* offsets; /* [groups + 1] */
  const TileryTensor* counts;  /* [groups] */
  /* Optional from here on. */
  int64_t num_ranks;
  const TileryTensor* expert_ranks;
  int64_t alignment;
  int64_t ignore_invalid; /* True or false. */
} TileryDispatchSlotsArgs;

/* The length of `sources`. It does not look at the outputs. */
TILERY_API TileryStatus tilery_dispatch_slots_max_rows(const TileryDispatchSlotsArgs* args,
                                                       int64_t* rows);
TILERY_API TileryStatus tilery_dispatch_slots(const TileryDispatchSlotsArgs* args,
                                              const TileryContext* context);
TILERY_API TileryStatus tilery_permute(const TileryTensor* x, const TileryTensor* slots,
                                       const TileryTensor* sources, const TileryTensor* out,
                                       const TileryContext* context);
/* weights may be NULL. */
TILERY_API TileryStatus tilery_combine(const TileryTensor* rows, const TileryTensor* slots,
                                       const TileryTensor* weights, const TileryTensor* out,
                                       const TileryContext* context);

typedef struct TileryCombineGradArgs {
  size_t struct_size;
  const TileryTensor* grad_out;
  const TileryTensor* slots;
  const TileryTensor* sources;
  /* Optional from here on, in pairs. */
  const TileryTensor* weights;
  const TileryTensor* grad_rows;
  const TileryTensor* rows;
  const TileryTensor* grad_weights;
} TileryCombineGradArgs;

TILERY_API TileryStatus tilery_combine_grad(const TileryCombineGradArgs* args,
                                            const TileryContext* context);

/* ---- Row repeat ---- */

typedef struct TileryFeedsRepeatProblem {
  size_t struct_size;
  int64_t rows;
  int64_t row_elements;
  int64_t output_size;
  int64_t dtype;
} TileryFeedsRepeatProblem;

typedef struct TileryFeedsRepeatArgs {
  size_t struct_size;
  const TileryTensor* feeds;
  const TileryTensor* repeats;
  int64_t output_size;
  const TileryTensor* out;
} TileryFeedsRepeatArgs;

TILERY_API TileryStatus tilery_plan_feeds_repeat(const TileryFeedsRepeatProblem* problem,
                                                 const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_feeds_repeat_for(const TileryFeedsRepeatArgs* args,
                                                     const TileryTarget* target, TileryPlan** plan);
TILERY_API TileryStatus tilery_feeds_repeat(const TileryPlan* plan,
                                            const TileryFeedsRepeatArgs* args,
                                            const TileryContext* context);

typedef struct TileryFeedsRepeatGradArgs {
  size_t struct_size;
  const TileryTensor* grad_out;
  const TileryTensor* repeats;
  const TileryTensor* grad_feeds;
} TileryFeedsRepeatGradArgs;

TILERY_API TileryStatus tilery_plan_feeds_repeat_grad(const TileryFeedsRepeatProblem* problem,
                                                      const TileryTarget* target,
                                                      TileryPlan** plan);
TILERY_API TileryStatus tilery_plan_feeds_repeat_grad_for(const TileryFeedsRepeatGradArgs* args,
                                                          const TileryTarget* target,
                                                          TileryPlan** plan);
TILERY_API TileryStatus tilery_feeds_repeat_grad(const TileryPlan* plan,
                                                 const TileryFeedsRepeatGradArgs* args,
                                                 const TileryContext* context);

/* ---- Ascend tilings; docs/ascend.md lists the operators and their keys ---- */

typedef struct TileryAscendProblem TileryAscendProblem;
typedef struct TileryAscendRecord TileryAscendRecord;

TILERY_API TileryStatus tilery_ascend_new_problem(TileryAscendProblem** problem);
/* Each sets a key, or replaces its value. Truth values are the integers 0 and 1. */
TILERY_API TileryStatus tilery_ascend_put_integer(TileryAscendProblem* problem, const char* key,
                                                  int64_t value);
TILERY_API TileryStatus tilery_ascend_put_number(TileryAscendProblem* problem, const char* key,
                                                 double value);
TILERY_API TileryStatus tilery_ascend_put_string(TileryAscendProblem* problem, const char* key,
                                                 const char* value);
TILERY_API TileryStatus tilery_ascend_put_integers(TileryAscendProblem* problem, const char* key,
                                                   const int64_t* values, int64_t count);
TILERY_API TileryStatus tilery_ascend_put_strings(TileryAscendProblem* problem, const char* key,
                                                  const char* const* values, int64_t count);
/* dtype is the vendor's name, such as "int4". format is "ND", "NZ" or NULL. */
TILERY_API TileryStatus tilery_ascend_put_tensor(TileryAscendProblem* problem, const char* key,
                                                 const char* dtype, const int64_t* shape,
                                                 int64_t rank, const char* format);
TILERY_API void tilery_ascend_free_problem(TileryAscendProblem* problem);

enum {
  TILERY_ASCEND_INTEGER = 1,
  TILERY_ASCEND_NUMBER = 2,
  TILERY_ASCEND_STRING = 3,
  TILERY_ASCEND_INTEGERS = 4,
  TILERY_ASCEND_STRINGS = 5,
  TILERY_ASCEND_TENSOR = 6
};

/* One key of a problem. Its pointers last until the problem is changed or freed. */
typedef struct TileryAscendValueInfo {
  size_t struct_size;
  const char* key;
  int64_t kind;
  int64_t count;           /* Of integers, of strings, or of a tensor's axes. */
  const int64_t* integers; /* One, a list, or a tensor's shape. */
  double number;
  const char* text;   /* A string, the one at `item` in a list, or a tensor's dtype. */
  const char* format; /* A tensor's. */
} TileryAscendValueInfo;

TILERY_API int64_t tilery_ascend_num_keys(const TileryAscendProblem* problem); /* -1 for NULL. */
/* Keys come in alphabetical order. `item` is 0 unless the value is a list of strings. */
TILERY_API TileryStatus tilery_ascend_describe_value(const TileryAscendProblem* problem,
                                                     int64_t index, int64_t item,
                                                     TileryAscendValueInfo* info);

/* The operator's outputs, as tensors under the keys "0", "1" and so on. */
TILERY_API TileryStatus tilery_ascend_outputs(const char* op, const TileryAscendProblem* problem,
                                              TileryAscendProblem** outputs);

/* With `repair` false, the vendor rule's own record, faults and all. */
TILERY_API TileryStatus tilery_ascend_tiling(const char* op, const TileryAscendProblem* problem,
                                             const TileryTarget* target, int64_t repair,
                                             TileryAscendRecord** record);

typedef struct TileryAscendRecordInfo {
  size_t struct_size;
  int64_t block_dim;
  int64_t tiling_key;
  int64_t workspace_bytes;
  const void* bytes; /* Exactly what the kernel reads. */
  int64_t num_bytes;
  /* Only written. */
  const char* op;
  int64_t num_fields;
} TileryAscendRecordInfo;

TILERY_API TileryStatus tilery_ascend_describe_record(const TileryAscendRecord* record,
                                                      TileryAscendRecordInfo* info);
/* The reverse, for a record made by anyone. */
TILERY_API TileryStatus tilery_ascend_decode(const char* op, const TileryAscendRecordInfo* info,
                                             TileryAscendRecord** record);

typedef struct TileryAscendFieldInfo {
  size_t struct_size;
  const char* part; /* The inner struct that it is in, or "". */
  const char* name;
  int64_t dtype;
  int64_t count;
  int64_t offset;
} TileryAscendFieldInfo;

TILERY_API TileryStatus tilery_ascend_describe_field(const TileryAscendRecord* record,
                                                     int64_t index, TileryAscendFieldInfo* info);

/* By the vendor's names. index is 0 unless the field is an array. */
TILERY_API TileryStatus tilery_ascend_get_field(const TileryAscendRecord* record, const char* name,
                                                int64_t index, int64_t* value);
TILERY_API TileryStatus tilery_ascend_set_field(TileryAscendRecord* record, const char* name,
                                                int64_t index, int64_t value);
TILERY_API TileryStatus tilery_ascend_get_float(const TileryAscendRecord* record, const char* name,
                                                float* value);
TILERY_API TileryStatus tilery_ascend_set_float(TileryAscendRecord* record, const char* name,
                                                float value);

TILERY_API TileryStatus tilery_ascend_check(const char* op, const TileryAscendProblem* problem,
                                            const TileryTarget* target,
                                            const TileryAscendRecord* record,
                                            TileryFindings** findings);
TILERY_API void tilery_ascend_free_record(TileryAscendRecord* record);

/* A record, walked as the device kernel would walk it. Its pointers belong to the handle. */
typedef struct TileryAscendExpansion TileryAscendExpansion;

typedef struct TileryAscendExpansionInfo {
  size_t struct_size;
  const TileryTiling* tiling;
  const TileryAscendProblem* problem; /* By the keys of tilery's own planner. */
  const TileryFindings* findings;
  int64_t num_advice;
  const char* const* advice;
} TileryAscendExpansionInfo;

TILERY_API TileryStatus tilery_ascend_expand(const char* op, const TileryAscendProblem* problem,
                                             const TileryTarget* target,
                                             const TileryAscendRecord* record,
                                             TileryAscendExpansion** expansion);
TILERY_API TileryStatus tilery_ascend_describe_expansion(const TileryAscendExpansion* expansion,
                                                         TileryAscendExpansionInfo* info);
TILERY_API void tilery_ascend_free_expansion(TileryAscendExpansion* expansion);

/* ---- The matmul's operands as Ascend's kernel takes them; see ascend_operands.hpp ---- */

/* Gives the dtype and the shape of x2, with no data. */
TILERY_API TileryStatus tilery_ascend_nz_shape(int64_t n, int64_t k, int64_t bits,
                                               TileryTensor* x2);
TILERY_API TileryStatus tilery_ascend_table_bytes(int64_t bits, int64_t* bytes);

/* A pack call reads `plain` and writes `packed`; an unpack call does the reverse. */
typedef struct TileryAscendOperandArgs {
  size_t struct_size;
  const TileryTensor* plain;  /* codes, tables or scale */
  const TileryTensor* packed; /* x2, x2_table or words */
  int64_t bits;               /* For codes and tables. */
  const TileryTensor* offset; /* For scales, and optional. */
} TileryAscendOperandArgs;

TILERY_API TileryStatus tilery_ascend_pack_codes(const TileryAscendOperandArgs* args);
TILERY_API TileryStatus tilery_ascend_unpack_codes(const TileryAscendOperandArgs* args);
TILERY_API TileryStatus tilery_ascend_pack_tables(const TileryAscendOperandArgs* args);
TILERY_API TileryStatus tilery_ascend_unpack_tables(const TileryAscendOperandArgs* args);
TILERY_API TileryStatus tilery_ascend_pack_scales(const TileryAscendOperandArgs* args);
TILERY_API TileryStatus tilery_ascend_unpack_scales(const TileryAscendOperandArgs* args);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size) */

#endif

/* A linear layer from GGUF's Q4_0 blocks: import once, plan once, then run without allocating. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tilery/tilery.h"

enum { kRows = 2, kDepth = 32, kBlockBytes = 18 };

static void expect_ok(TileryStatus status) {
  if (status == TILERY_OK) return;
  fprintf(stderr, "%s\n", tilery_last_error());
  exit(1);
}

static TileryLutWeights* import_weights(void) {
  /* A block is a float16 scale, here 1, and 32 codes that each stand for 8 less. */
  uint8_t bytes[kRows][kBlockBytes] = {{0x00, 0x3c}, {0x00, 0x3c}};
  memset(bytes[0] + 2, 0x99, kDepth / 2);
  memset(bytes[1] + 2, 0xaa, kDepth / 2);
  const TileryTensor blocks = {
      .data = bytes, .dtype = TILERY_UINT8, .rank = 2, .shape = {kRows, kBlockBytes}};
  TileryLutWeights* weights;
  expect_ok(tilery_lut_from_gguf(&blocks, "Q4_0", &weights));
  return weights;
}

static TileryPlan* plan_one_token(const TileryLutWeights* weights) {
  TileryLutWeightsInfo info = {.struct_size = sizeof info};
  expect_ok(tilery_describe_lut_weights(weights, &info));
  const TileryLutMatmulProblem problem = {.struct_size = sizeof problem,
                                          .m = 1,
                                          .n = info.n,
                                          .k = info.k,
                                          .bits = info.bits,
                                          .group_n = info.group_n,
                                          .group_k = info.group_k};
  TileryPlan* plan;
  expect_ok(tilery_plan_lut_linear(&problem, NULL, &plan));
  return plan;
}

int main(void) {
  TileryLutWeights* weights = import_weights();
  TileryPlan* plan = plan_one_token(weights);
  TileryFindings* findings;
  expect_ok(tilery_check(plan, &findings));
  TileryPlanInfo info = {.struct_size = sizeof info};
  expect_ok(tilery_describe_plan(plan, &info));
  const TileryContext context = {.struct_size = sizeof context,
                                 .workspace = malloc(info.workspace_bytes),
                                 .workspace_bytes = info.workspace_bytes};

  float in[kDepth], out[kRows];
  for (int i = 0; i < kDepth; ++i) in[i] = 1;
  TileryTensor x = {.data = in, .dtype = TILERY_FLOAT32, .rank = 1, .shape = {kDepth}};
  const TileryTensor y = {.data = out, .dtype = TILERY_FLOAT32, .rank = 1, .shape = {kRows}};
  const TileryLutLinearArgs args = {
      .struct_size = sizeof args, .x = &x, .weights = weights, .out = &y};
  expect_ok(tilery_lut_linear(plan, &args, &context));
  printf("%d findings, y = %.1f %.1f\n", (int)tilery_num_findings(findings), out[0], out[1]);

  x.shape[0] = kDepth - 1;
  if (tilery_lut_linear(plan, &args, &context) == TILERY_REFUSED) puts(tilery_last_error());

  free(context.workspace);
  tilery_free_findings(findings);
  tilery_free_plan(plan);
  tilery_free_lut_weights(weights);
  return 0;
}

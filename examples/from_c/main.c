/* Calls a model from C, with no Python:

     refc compile scores.mlir --static-library=scores.o
     cc main.c scores.o -o scores && ./scores

   With -fopenmp, it lends the model four threads. */

#include <stdio.h>

#include "scores.h"

#ifdef _OPENMP
static void in_parallel(void *context, int threads, refc_job *job, void *data) {
  (void)context;
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; thread++) job(data, thread);
}
static const refc_host host = {.threads = 4, .in_parallel = in_parallel};
#else
static const refc_host host = {.threads = 1};
#endif

static void predict(refc_model *model, float *rows, int batch, int features) {
  refc_tensor x = {rows, 2, {batch, features}}, y;
  if (scores_predict(model, &x, &y) != REFC_OK) {
    printf("refused: %s\n", model->message);
    return;
  }
  const float *probabilities = y.data;
  for (int row = 0; row < y.shape[0]; row++)
    printf("%.3f %.3f\n", probabilities[2 * row], probabilities[2 * row + 1]);
  refc_release(model, &y);
}

int main(void) {
  refc_model model;
  if (scores_open(&model, &host) != REFC_OK) {
    fprintf(stderr, "%s\n", model.message);
    return 1;
  }
  float rows[] = {1, 2, 3, 0, 0, 0, -1, 4, 0};
  predict(&model, rows, 1, 3);
  predict(&model, rows, 3, 3);
  predict(&model, rows, 2, 4);
  printf("%d rows in all\n", *(int32_t *)refc_global(&model, "rows")->data);
  refc_close(&model);
  return 0;
}

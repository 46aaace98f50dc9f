/* Makes the calls that standard input describes, and writes what they give. All is in words of
   64 bits, and a string or a tensor's data follows its length. `calling.py` is the other side.
   The arguments are the number of threads, and of the allocation that fails. */

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

static long live_blocks, until_failure;

static void *allocate(void *context, size_t bytes) {
  (void)context;
  if (--until_failure == 0 || bytes > 1 << 30) return NULL;
  live_blocks++;
  return memset(malloc(bytes), 0xFF, bytes);
}

static void release(void *context, void *memory) {
  (void)context;
  live_blocks--;
  free(memory);
}

typedef struct {
  pthread_t id;
  refc_job *job;
  void *data;
  int thread;
} part;

static void *start(void *given) {
  part *own = given;
  own->job(own->data, own->thread);
  return NULL;
}

static void in_parallel(void *context, int threads, refc_job *job, void *data) {
  part parts[8];
  (void)context;
  for (int n = threads - 1; n >= 0; n--) {
    parts[n] = (part){.job = job, .data = data, .thread = n};
    pthread_create(&parts[n].id, NULL, start, &parts[n]);
  }
  for (int n = 0; n < threads; n++) pthread_join(parts[n].id, NULL);
}

static int64_t read_word(void) {
  int64_t word;
  return fread(&word, sizeof word, 1, stdin) ? word : -1;
}

static void *read_bytes(void) {
  size_t length = read_word();
  char *bytes = calloc(length + 1, 1);
  if (fread(bytes, 1, length, stdin) != length) exit(2);
  return bytes;
}

static void write_bytes(const void *bytes, int64_t length) {
  fwrite(&length, sizeof length, 1, stdout);
  fwrite(bytes, 1, length, stdout);
}

static void write_status(const refc_model *model, int64_t status) {
  fwrite(&status, sizeof status, 1, stdout);
  write_bytes(model->message, strlen(model->message));
}

static void call(refc_model *model, int input_count) {
  refc_tensor inputs[64], outputs[64];
  char *name = read_bytes();
  for (int n = 0; n < input_count; n++) {
    inputs[n].rank = read_word();
    for (int d = 0; d < inputs[n].rank; d++) inputs[n].shape[d] = read_word();
    inputs[n].data = read_bytes();
  }
  int output_count = read_word();
  refc_status status = refc_call(model, name, inputs, input_count, outputs, output_count);
  write_status(model, status);
  for (int n = 0; n < output_count; n++) {
    int64_t bytes = read_word();
    if (status != REFC_OK) continue;
    for (int d = 0; d < outputs[n].rank; d++) bytes *= outputs[n].shape[d];
    write_bytes(outputs[n].shape, outputs[n].rank * sizeof(int64_t));
    write_bytes(outputs[n].data, bytes);
    refc_release(model, &outputs[n]);
  }
  for (int n = 0; n < input_count; n++) free(inputs[n].data);
  free(name);
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  refc_host host = {NULL, allocate, release, atoi(arguments[1]), in_parallel, sched_yield};
  until_failure = atol(arguments[2]);
  refc_model model;
  write_status(&model, model_open(&model, &host));
  for (int64_t input_count; (input_count = read_word()) >= 0;) call(&model, input_count);
  refc_close(&model);
  return live_blocks != 0;
}

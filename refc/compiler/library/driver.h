/* Serves what the object's command loop asks for, as refc's Python driver does. */

#define REFC_AT(type, model, offset) \
  ((const type *)(const void *)((const char *)(model)->program + (offset)))
#define REFC_EACH(type, item, model, list) \
  for (const type *item = REFC_AT(type, model, (list).offset), *item##_end = item + (list).count; \
       item < item##_end; item++)

struct refc_frame {
  int64_t *registers;
  void **blocks; /* Each register may have a block that the model owns, which holds its address. */
};

struct refc_variable {
  refc_tensor tensor;
  void *block;
};

/* Messages */

static inline void refc_say_character(refc_model *model, char character) {
  size_t end = 0;
  while (model->message[end]) end++;
  if (end + 1 == sizeof model->message) return;
  model->message[end] = character;
  model->message[end + 1] = 0;
}

static inline void refc_say(refc_model *model, const char *text) {
  while (*text) refc_say_character(model, *text++);
}

static inline void refc_say_number(refc_model *model, int64_t number) {
  uint64_t magnitude = number < 0 ? 0 - (uint64_t)number : (uint64_t)number, unit = 1;
  if (number < 0) refc_say(model, "-");
  while (magnitude / unit >= 10) unit *= 10;
  for (; unit; unit /= 10) refc_say_character(model, (char)('0' + magnitude / unit % 10));
}

static inline refc_status refc_refuse(refc_model *model, refc_status status, const char *why) {
  refc_say(model, why);
  return status;
}

static inline refc_status refc_fail(refc_model *model, const refc_request *request,
                                    const int64_t *registers) {
  const int64_t *values = REFC_AT(int64_t, model, request->values.offset);
  refc_say(model, REFC_AT(char, model, request->location));
  for (const char *at = REFC_AT(char, model, request->message); *at; at++) {
    const char *end = at + 1;
    int64_t n = 0;
    while (*end >= '0' && *end <= '9' && n < request->values.count) n = 10 * n + (*end++ - '0');
    if (*at == '{' && end > at + 1 && *end == '}' && n < request->values.count) {
      refc_say_number(model, registers[values[n]]);
      at = end;
    } else {
      refc_say_character(model, *at);
    }
  }
  return REFC_FAILED;
}

static inline int refc_is_named(const refc_model *model, int64_t offset, const char *name) {
  const char *own = REFC_AT(char, model, offset);
  while (*own && *own == *name) own++, name++;
  return *own == *name;
}

/* Memory */

#if __STDC_HOSTED__
#include <stdlib.h>
#include <time.h>
static inline void *refc_malloc(void *context, size_t bytes) { return (void)context, malloc(bytes); }
static inline void refc_free(void *context, void *memory) { (void)context, free(memory); }
#endif

static inline void refc_drop(const refc_model *model, void **block) {
  if (*block && model->host.release) model->host.release(model->host.context, *block);
  *block = NULL;
}

static inline void refc_release(const refc_model *model, refc_tensor *output) {
  refc_drop(model, &output->data);
}

/* Replaces a block by one for `copies` of `bytes`, with room to start on a cache line. */
static inline refc_status refc_renew(refc_model *model, void **block, int64_t bytes, int copies) {
  refc_drop(model, block);
  if (bytes >= 0 && bytes <= (INT64_C(1) << 60) / copies)
    *block = model->host.allocate(model->host.context, (size_t)(bytes * copies) + REFC_ALIGNMENT);
  if (*block) return REFC_OK;
  refc_say(model, "there is no memory for ");
  refc_say_number(model, bytes);
  return refc_refuse(model, REFC_NO_MEMORY, " bytes");
}

static inline char *refc_aligned(void *block) {
  return (char *)block + (0 - (uintptr_t)block) % REFC_ALIGNMENT;
}

static inline int64_t refc_word(const void *address) { return (int64_t)(intptr_t)address; }

/* Calls */

typedef struct {
  refc_model *model;
  const refc_function *function;
  struct refc_frame *frame;
  refc_status status;
} refc_run;

static inline refc_status refc_serve(const refc_run *run, const refc_request *request) {
  refc_model *model = run->model;
  int64_t *registers = run->frame->registers, bytes = registers[request->size];
  void **block = &run->frame->blocks[request->address];
  if (request->kind == REFC_ASK_FAIL) return refc_fail(model, request, registers);
  int copies = request->kind == REFC_ASK_SCRATCH ? model->host.threads : 1;
  refc_status status = refc_renew(model, block, bytes, copies);
  if (request->kind == REFC_ASK_RESULT) {
    registers[request->address] = refc_word(*block);
  } else {
    registers[request->address] = status ? 0 : refc_word(refc_aligned(*block));
    registers[request->capacity] = status ? 0 : bytes;
  }
  return status;
}

static inline refc_status refc_replay(const refc_run *run) {
  refc_model *model = run->model;
  const int64_t *commands = REFC_AT(int64_t, model, run->function->commands.offset);
  const refc_request *requests = REFC_AT(refc_request, model, run->function->requests.offset);
  refc_status status = REFC_OK;
  run->frame->registers[REFC_POSITION] = 0;
  while (status == REFC_OK) {
    int64_t asked = model->code->replay(commands, run->frame->registers, model->pool);
    if (asked == REFC_FINISHED) break;
    if (asked == REFC_OVERFLOWED)
      return refc_refuse(model, REFC_FAILED, "a tensor's size does not fit in 64 bits");
    if (asked != REFC_PAUSED) status = refc_serve(run, &requests[asked]);
  }
  return status;
}

static inline void refc_take_part(void *data, int thread) {
  refc_run *run = (refc_run *)data;
  int64_t *pool = run->model->pool;
  if (thread > 0) {
    run->model->code->work(pool, thread);
    return;
  }
  run->status = refc_replay(run);
  /* A worker takes this word from its count of idle spins, so they all leave at once. */
  *(volatile int64_t *)&pool[REFC_IS_IN_USE] = INT32_MIN;
}

static inline refc_status refc_take(const refc_run *run, const refc_port *port,
                                    const refc_tensor *tensor) {
  refc_model *model = run->model;
  const int64_t *shape = REFC_AT(int64_t, model, port->shape.offset);
  int fits = tensor->rank == port->shape.count, is_empty = 0;
  for (int d = 0; fits && d < tensor->rank; d++) {
    fits = shape[d] < 0 ? tensor->shape[d] >= 0 : tensor->shape[d] == shape[d];
    if (shape[d] < 0) run->frame->registers[~shape[d]] = tensor->shape[d];
    is_empty |= tensor->shape[d] == 0;
  }
  run->frame->registers[port->address] = refc_word(tensor->data);
  if (fits && (tensor->data || is_empty)) return REFC_OK;
  refc_say(model, REFC_AT(char, model, port->demand));
  if (fits) return refc_refuse(model, REFC_BAD_ARGUMENT, ", but its data is NULL");
  refc_say(model, ", but has the shape [");
  for (int d = 0; d < tensor->rank && d < REFC_MOST_DIMENSIONS; d++) {
    refc_say(model, d ? ", " : "");
    refc_say_number(model, tensor->shape[d]);
  }
  return refc_refuse(model, REFC_BAD_ARGUMENT, "]");
}

static inline void refc_give(const refc_run *run, const refc_port *port, refc_tensor *tensor) {
  tensor->data = run->frame->blocks[port->address];
  run->frame->blocks[port->address] = NULL;
  tensor->rank = 0;
  REFC_EACH(int64_t, size, run->model, port->shape)
    tensor->shape[tensor->rank++] = *size < 0 ? run->frame->registers[~*size] : *size;
}

static inline uint64_t *refc_draws(const refc_model *model) {
  return (uint64_t *)model->variables[model->program->rng_counter].tensor.data;
}

static inline refc_status refc_invoke(refc_model *model, const refc_function *function,
                                      const refc_tensor *inputs, refc_tensor *outputs) {
  const refc_function *first = REFC_AT(refc_function, model, model->program->functions.offset);
  refc_run run = {model, function, &model->frames[function - first], REFC_OK};
  REFC_EACH(refc_port, port, model, function->inputs) {
    const refc_tensor *tensor = port->global < 0 ? inputs++ : &model->variables[port->global].tensor;
    if (refc_take(&run, port, tensor)) return REFC_BAD_ARGUMENT;
  }
  int threads = function->is_parallel ? model->host.threads : 1;
  model->pool[REFC_THREADS] = threads;
  model->pool[REFC_IS_IN_USE] = 1;
  if (threads > 1)
    model->host.in_parallel(model->host.context, threads, refc_take_part, &run);
  else
    refc_take_part(&run, 0);
  REFC_EACH(refc_port, port, model, function->inputs)
    if (port->global >= 0 && port->global == model->program->rng_counter) ++*refc_draws(model);
  if (run.status) {
    model->is_damaged = run.frame->registers[REFC_POSITION] > function->first_write;
    return run.status;
  }
  REFC_EACH(refc_port, port, model, function->outputs) {
    if (port->global < 0) {
      refc_give(&run, port, outputs++);
      continue;
    }
    struct refc_variable *variable = &model->variables[port->global];
    refc_drop(model, &variable->block);
    refc_give(&run, port, &variable->tensor);
    variable->block = variable->tensor.data;
  }
  return REFC_OK;
}

static inline refc_status refc_call(refc_model *model, const char *name,
                                    const refc_tensor *inputs, int input_count,
                                    refc_tensor *outputs, int output_count) {
  model->message[0] = 0;
  for (int n = 0; n < output_count; n++) outputs[n].data = NULL;
  if (!model->memory) return refc_refuse(model, REFC_BAD_ARGUMENT, "the model is not open");
  if (model->is_damaged)
    return refc_refuse(model, REFC_DAMAGED, "a call left the globals half written; open it again");
  REFC_EACH(refc_function, function, model, model->program->functions) {
    if (function->is_initializer || !refc_is_named(model, function->name, name)) continue;
    if (input_count == function->argument_count && output_count == function->result_count)
      return refc_invoke(model, function, inputs, outputs);
    refc_say(model, "the counts of inputs and outputs must be ");
    refc_say_number(model, function->argument_count);
    refc_say(model, " and ");
    refc_say_number(model, function->result_count);
    return REFC_BAD_ARGUMENT;
  }
  refc_say(model, "there is no function @");
  return refc_refuse(model, REFC_BAD_ARGUMENT, name);
}

static inline const refc_tensor *refc_global(const refc_model *model, const char *name) {
  if (!model->memory || model->is_damaged) return NULL;
  const struct refc_variable *variable = model->variables;
  REFC_EACH(refc_first_value, global, model, model->program->globals) {
    if (global->is_mutable && refc_is_named(model, global->name, name)) return &variable->tensor;
    variable++;
  }
  return NULL;
}

/* Opening and closing */

/* Takes room from the end of what `start` has so far. Without a start, it only counts. */
static inline void *refc_carve(char *start, size_t *end, int64_t count, size_t each) {
  size_t offset = *end;
  *end += (size_t)count * each;
  return start ? start + offset : NULL;
}

/* Lays out all that a model always has, and gives its size. */
static inline size_t refc_lay_out(refc_model *model, char *start) {
  const struct refc_program *program = model->program;
  size_t end = 0, word = sizeof(int64_t);
  int64_t n = 0, pool_words = REFC_QUEUES + (int64_t)model->host.threads * REFC_LINE;
  model->pool = (int64_t *)refc_carve(start, &end, pool_words, word);
  model->frames = (struct refc_frame *)refc_carve(start, &end, program->functions.count,
                                                  sizeof *model->frames);
  model->variables = (struct refc_variable *)refc_carve(start, &end, program->globals.count,
                                                        sizeof *model->variables);
  REFC_EACH(refc_function, function, model, program->functions) {
    int64_t count = function->registers.count;
    struct refc_frame frame;
    frame.registers = (int64_t *)refc_carve(start, &end, count + function->most_arguments, word);
    frame.blocks = (void **)refc_carve(start, &end, count, sizeof(void *));
    if (start) model->frames[n++] = frame;
  }
  return end;
}

static inline void refc_set_registers(const refc_model *model, const refc_function *function,
                                      int64_t *registers) {
  int64_t *next = registers;
  REFC_EACH(int64_t, value, model, function->registers) *next++ = *value;
  registers[REFC_ARGUMENTS] = refc_word(next);
  REFC_EACH(refc_pair, kernel, model, function->kernels)
    registers[kernel->place] = (int64_t)(intptr_t)model->code->kernels[kernel->value];
  REFC_EACH(refc_pair, constant, model, function->constants)
    registers[constant->place] = refc_word(REFC_AT(char, model, constant->value));
}

static inline refc_status refc_set_global(refc_model *model, const refc_first_value *global,
                                          struct refc_variable *variable) {
  if (refc_renew(model, &variable->block, global->bytes, 1)) return REFC_NO_MEMORY;
  char *next = refc_aligned(variable->block), *end = next + global->bytes;
  variable->tensor.data = next;
  while (next < end) REFC_EACH(char, value, model, global->pattern) *next++ = *value;
  REFC_EACH(int64_t, size, model, global->shape)
    variable->tensor.shape[variable->tensor.rank++] = *size;
  return REFC_OK;
}

/* Each opening gets a seed of its own. Without a C library there are only addresses. */
static inline uint64_t refc_first_count(const refc_model *model) {
  const uint64_t odd = UINT64_C(0x9E3779B97F4A7C15);
  uint64_t mixed = (uint64_t)refc_word(model) * odd + (uint64_t)refc_word(model->memory);
#if __STDC_HOSTED__
  mixed = (mixed * odd + (uint64_t)time(NULL)) * odd + (uint64_t)clock();
#endif
  return mixed * odd;
}

static inline refc_status refc_accept(refc_model *model, const refc_host *host) {
  const refc_host plain = {NULL, NULL, NULL, 1, NULL, NULL};
  refc_host *own = &model->host;
  *own = host ? *host : plain;
  if (own->threads < 1) own->threads = 1;
#if __STDC_HOSTED__
  if (!own->allocate) own->allocate = refc_malloc, own->release = refc_free;
#endif
  if (!own->allocate) return refc_refuse(model, REFC_BAD_ARGUMENT, "the host has no `allocate`");
  if (own->threads > 1 && !own->in_parallel)
    return refc_refuse(model, REFC_BAD_ARGUMENT, "the host has `threads`, but no `in_parallel`");
  if (model->program->version != REFC_VERSION)
    return refc_refuse(model, REFC_UNSUITED, "the object and the header are from different refcs");
  if (refc_processor_runs(model->program->vector_bytes, model->program->extensions)) return REFC_OK;
  refc_say(model, "this processor lacks ");
  return refc_refuse(model, REFC_UNSUITED, REFC_AT(char, model, model->program->instruction_set));
}

static inline refc_status refc_open(refc_model *model, const refc_host *host,
                                    const struct refc_program *program,
                                    const struct refc_code *code) {
  model->message[0] = 0;
  model->program = program;
  model->code = code;
  model->memory = NULL;
  model->is_damaged = 0;
  refc_status status = refc_accept(model, host);
  if (status) return status;
  size_t bytes = refc_lay_out(model, NULL);
  if (refc_renew(model, &model->memory, (int64_t)bytes, 1)) return REFC_NO_MEMORY;
  char *start = refc_aligned(model->memory);
  for (size_t n = 0; n < bytes; n++) start[n] = 0;
  refc_lay_out(model, start);
  model->pool[REFC_YIELD] = (int64_t)(intptr_t)model->host.yield;

  struct refc_variable *variable = model->variables;
  REFC_EACH(refc_first_value, global, model, program->globals)
    if (!status) status = refc_set_global(model, global, variable++);
  if (!status && program->rng_counter >= 0) *refc_draws(model) = refc_first_count(model);
  struct refc_frame *frame = model->frames;
  REFC_EACH(refc_function, function, model, program->functions) {
    refc_set_registers(model, function, frame++->registers);
    if (!status && function->is_initializer) status = refc_invoke(model, function, NULL, NULL);
  }
  if (status) refc_close(model);
  return status;
}

static inline void refc_close(refc_model *model) {
  if (!model->memory) return;
  struct refc_frame *frame = model->frames;
  REFC_EACH(refc_function, function, model, model->program->functions) {
    for (int64_t n = 0; n < function->registers.count; n++) refc_drop(model, &frame->blocks[n]);
    frame++;
  }
  for (int64_t n = 0; n < model->program->globals.count; n++)
    refc_drop(model, &model->variables[n].block);
  refc_drop(model, &model->memory);
}

typedef enum {
  REFC_OK,
  REFC_BAD_ARGUMENT, /* Nothing has changed. */
  REFC_FAILED,       /* An assertion of the program failed, or a size overflowed. */
  REFC_NO_MEMORY,
  REFC_UNSUITED,     /* The object does not suit this processor, or this header. */
  REFC_DAMAGED       /* An earlier call stopped as it wrote the globals. */
} refc_status;

/* Elements lie in row-major order, without gaps. Those narrower than a byte take a byte each. */
typedef struct {
  void *data;
  int rank;
  int64_t shape[REFC_MOST_DIMENSIONS];
} refc_tensor;

typedef void refc_job(void *data, int thread);

/* The program lends these to a model. Leave what you do not need at zero. */
typedef struct {
  void *context; /* It is passed to these functions. */

  /* These default to `malloc` and `free`. Memory is aligned to 16; NULL means none is left. */
  void *(*allocate)(void *context, size_t bytes);
  void (*release)(void *context, void *memory);

  /* By default a call runs on its caller's thread alone. `in_parallel` calls `job(data, thread)`
     for each thread from 0, and returns when all have returned. Job 0 must not wait in line
     behind another, since the others spin until it ends. */
  int threads;
  void (*in_parallel)(void *context, int threads, refc_job *job, void *data);
  int (*yield)(void); /* A thread that has spun for long calls this, such as `sched_yield`. */
} refc_host;

/* A model has its own globals and working memory. It takes one call at a time. */
typedef struct {
  char message[512]; /* This says why the last call did not give REFC_OK. */

  /* The rest is private. */
  refc_host host;
  const struct refc_program *program;
  const struct refc_code *code;
  struct refc_frame *frames;
  struct refc_variable *variables;
  int64_t *pool;
  void *memory;
  int is_damaged;
} refc_model;

/* Calls a function by its name in the program. It only reads `inputs`. After REFC_OK each of
   `outputs` holds new memory for `refc_release`, and after anything else none does. */
static inline refc_status refc_call(refc_model *model, const char *function,
                                    const refc_tensor *inputs, int input_count,
                                    refc_tensor *outputs, int output_count);

static inline void refc_release(const refc_model *model, refc_tensor *output);

/* Returns a mutable global, or NULL. Its elements may be read and written until the next call. */
static inline const refc_tensor *refc_global(const refc_model *model, const char *name);

/* Frees all but the outputs. It does nothing to a model that is closed, or failed to open. */
static inline void refc_close(refc_model *model);

static inline refc_status refc_open(refc_model *model, const refc_host *host,
                                    const struct refc_program *program,
                                    const struct refc_code *code);

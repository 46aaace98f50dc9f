"""The layout of the 64-bit words through which the CPU's threads share a dispatch's tasks."""

LINE = 16  # Words that different threads write lie this far apart, so they share no cache line.

THREADS = 0  # This word holds the number of threads, the caller's included.
IS_IN_USE = 1  # The workers keep spinning while this word is set.
JOB_NUMBER = 2  # The caller adds 1 to this word to announce a dispatch.
JOB_KERNEL = 3  # This word holds the address of that dispatch's kernel.
JOB_REGISTERS = 4  # This word holds the address of the caller's registers.
YIELD = 5  # A thread that waits long calls this function, such as `sched_yield`, unless it is 0.
CLOCK = 6  # A loop of slow steps pauses each second by this function, C's `time`, unless it is 0.
NAP = 7  # A worker that rests calls this function, such as `usleep`, unless it is 0.
IS_RESTING = 8  # The workers leave their cores to a library's threads while this word is set.
TAKE_LOCK = 9  # An idle worker sleeps in this function of a lock and a flag, unless it is 0.
RELEASE_LOCK = 10  # This function of a lock wakes the worker that waits for it.
JOB_THREADS = 11  # So many threads share the current dispatch, which is no more than its tasks.
TASKS_DONE = LINE
# Each thread has a line here. Its first word holds the end of the thread's tasks in its high half,
# and the next task in its low half.
QUEUES = 2 * LINE
ALARM = LINE // 2  # This word of a worker's line holds the lock that it sleeps on.
FAN_OUT = 4  # The caller wakes worker 1, and each worker so many more.

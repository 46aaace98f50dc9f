"""The native half of the runtime: the command loop, the workers' loop and the copy kernel.

It is compiled as kernels are, and like them it calls no library. For whatever needs the operating
system, it returns a request to the host, which then calls it again. Each thread has a queue of a
dispatch's tasks, and steals from a few others' queues once its own is empty.
"""

from typing import Any

from refc.abi import commands as abi
from refc.abi import thread_pool as layout
from refc.codegen.cpu.language import NAMESPACE, function, pointer, subroutine
from refc.codegen.cpu.memory import (
    acquire,
    address_of,
    call_address,
    fetch_add,
    load,
    relax,
    release,
    run_kernel,
    store,
)

index, f64, ui8, index_at, ui8_at = (
    NAMESPACE[name] for name in ("index", "f64", "ui8", "index_at", "ui8_at")
)
div, rem, minimum, maximum, absolute = (
    NAMESPACE[name] for name in ("div", "rem", "minimum", "maximum", "absolute")
)
Int: Any = index
Words: Any = pointer(index)
Bytes: Any = pointer(ui8)

_IDLE_SPINS = 1 << 13  # A worker sleeps after this many, which take some hundred microseconds.
_SPINS_PER_YIELD = 1 << 9  # A waiting thread offers its core to others this often.
_JUMPS_PER_PAUSE = 1 << 12  # The command loop lets the host notice signals this often.
# A resting worker sleeps for this many microseconds at first, and a quarter longer each time.
_FIRST_NAP, _LONGEST_NAP = 50, 2000
_LOW_HALF = 0xFFFFFFFF


@function
def call_host(pool: Words, service: Int) -> Int:
    """Calls one of the functions that a host may leave in the pool, or else returns 0."""
    address = load(pool, service, 1)
    if address == 0:
        return address
    return call_address(address, index(0), index(0))


@function
def spin(pool: Words, spins: Int) -> None:
    """A long wait may be for a thread that has no core, so this offers its own now and then."""
    relax()
    if rem(spins, _SPINS_PER_YIELD) == 0:
        call_host(pool, layout.YIELD)


@function
def rest(pool: Words) -> None:
    """Sleeps while a library's threads need the cores. Those spin too, and would wait for this."""
    nap, length = load(pool, layout.NAP, 1), index(_FIRST_NAP)
    while nap != 0 and acquire(pool, layout.IS_RESTING) != 0:
        call_address(nap, length, index(0))
        length = minimum(length + (length >> 2), _LONGEST_NAP)


@function
def run_task(kernel: Int, task: Int, registers: Words, thread: Int) -> None:
    scratch = load(registers, abi.SCRATCH, 1) + thread * load(registers, abi.SCRATCH_BYTES, 1)
    run_kernel(kernel, task, scratch, load(registers, abi.ARGUMENTS, 1))


@subroutine
def take_tasks(pool: Words, thread: Int, owner: Int) -> None:
    """Works through the queue of the thread `owner`."""
    queue, done = layout.QUEUES + owner * layout.LINE, 0
    state = acquire(pool, queue)
    while state & _LOW_HALF < state >> 32:
        state = fetch_add(pool, queue, 1)
        if state & _LOW_HALF < state >> 32:
            # The job cannot change while this task is unfinished, so it is safe to read now.
            registers = index_at(load(pool, layout.JOB_REGISTERS, 1))
            run_task(load(pool, layout.JOB_KERNEL, 1), state & _LOW_HALF, registers, thread)
            done = done + 1
            state = state + 1
    if done > 0:
        fetch_add(pool, layout.TASKS_DONE, done)


@subroutine
def take_part(pool: Words, thread: Int) -> None:
    """Empties the thread's own queue, and then those that lie 1, 2, 4, ... threads further on.

    If every thread looked into every queue, the cache misses would grow with the square of their
    number.
    """
    sharers, distance = load(pool, layout.JOB_THREADS, 1), 0
    while thread < sharers and distance < sharers:
        take_tasks(pool, thread, rem(thread + distance, sharers))
        distance = maximum(2 * distance, 1)


@function
def alarm_of(pool: Words, thread: Int) -> Int:
    return load(pool, layout.QUEUES + thread * layout.LINE + layout.ALARM, 1)


@function
def wake_followers(pool: Words, thread: Int) -> None:
    """Workers wake each other as a tree, since each costs its waker a system call."""
    take, end = load(pool, layout.TAKE_LOCK, 1), thread * layout.FAN_OUT + 2
    if take != 0:
        for follower in range(end - layout.FAN_OUT, minimum(end, load(pool, layout.THREADS, 1))):
            # The lock is taken first if it is free, so that wake-ups never pile up.
            call_address(take, alarm_of(pool, follower), index(0))
            call_address(load(pool, layout.RELEASE_LOCK, 1), alarm_of(pool, follower), index(0))


@subroutine
def work(pool: Words, thread: Int) -> None:
    """Runs a worker thread. Once the pool has been unused for a while, it sleeps, or returns."""
    seen, idle, spins, rounds = -1, 0, 0, 0
    while idle < _IDLE_SPINS:
        if rem(rounds, _SPINS_PER_YIELD) == 0:  # While a worker is awake, so are its followers.
            wake_followers(pool, thread)
        job = acquire(pool, layout.JOB_NUMBER)
        if job != seen:
            seen, idle, spins = job, 0, 0
            take_part(pool, thread)
        rest(pool)
        idle, spins = idle + 1 - acquire(pool, layout.IS_IN_USE), spins + 1
        rounds = rounds + 1
        spin(pool, spins)
        if idle == _IDLE_SPINS and load(pool, layout.TAKE_LOCK, 1) != 0:
            call_address(load(pool, layout.TAKE_LOCK, 1), alarm_of(pool, thread), index(1))
            idle, rounds = 0, 0


@function
def dispatch(pool: Words, registers: Words, kernel: Int, tasks: Int) -> None:
    if tasks == abi.OWN_THREADS:
        release(pool, layout.IS_RESTING, 1)
        run_task(kernel, 0, registers, 0)
        release(pool, layout.IS_RESTING, 0)
        return
    sharers = minimum(load(pool, layout.THREADS, 1), tasks)
    if sharers <= 1:
        for task in range(tasks):
            run_task(kernel, task, registers, 0)
        return
    store(pool, layout.JOB_KERNEL, kernel)
    store(pool, layout.JOB_REGISTERS, address_of(registers))
    store(pool, layout.JOB_THREADS, sharers)
    release(pool, layout.TASKS_DONE, 0)
    # A thread gets the same share of each dispatch, so it tends to find its data in its cache.
    for thread in range(sharers):
        first, end = div(thread * tasks, sharers), div((thread + 1) * tasks, sharers)
        release(pool, layout.QUEUES + thread * layout.LINE, end << 32 | first)
    release(pool, layout.JOB_NUMBER, load(pool, layout.JOB_NUMBER, 1) + 1)
    take_part(pool, 0)
    spins = 0
    while acquire(pool, layout.TASKS_DONE) < tasks:
        spins = spins + 1
        if spins < sharers:  # The caller alone tries every queue, as some workers may never come.
            take_tasks(pool, 0, spins)
        spin(pool, spins)


@function
def compute(opcode: Int, x: Int, y: Int, z: Int) -> Int:
    if opcode == abi.ADD:
        return x + y
    if opcode == abi.SUB:
        return x - y
    if opcode == abi.MUL:
        return x * y
    if opcode == abi.DIV:
        return div(x, y)
    if opcode == abi.REM:
        return rem(x, y)
    if opcode == abi.MIN:
        return minimum(x, y)
    if opcode == abi.MAX:
        return maximum(x, y)
    if opcode == abi.AND:
        return x & y
    if opcode == abi.OR:
        return x | y
    if opcode == abi.XOR:
        return x ^ y
    if opcode == abi.EQ:
        return index(x == y)
    if opcode == abi.LT:
        return index(x < y)
    if opcode == abi.SELECT:
        return y if x != 0 else z
    if opcode == abi.WRAP:
        return x << (64 - y) >> (64 - y)
    if y == 8:  # Only abi.LOAD is left.
        return load(index_at(x), 0, 1)
    value = 0
    for byte in range(y):
        value = value | index(load(ui8_at(x), byte, 1)) << 8 * byte
    return value


@subroutine
def replay(commands: Words, registers: Words, pool: Words) -> Int:
    at, jumps, started = load(registers, abi.POSITION, 1), 0, call_host(pool, layout.CLOCK)
    store(registers, abi.THREADS, load(pool, layout.THREADS, 1))
    while True:
        opcode = load(commands, at, 1)
        first, second = load(commands, at + 1, 1), load(commands, at + 2, 1)
        if opcode <= abi.LOAD:
            x, y = load(registers, second, 1), load(registers, load(commands, at + 3, 1), 1)
            z = load(registers, load(commands, at + 4, 1), 1)
            if opcode == abi.MUL and z != 0 and absolute(f64(x) * f64(y)) > 2.0**62:
                store(registers, abi.POSITION, at)
                return abi.OVERFLOWED
            store(registers, first, compute(opcode, x, y, z))
            at = at + 5
        elif opcode == abi.DISPATCH:
            count = load(commands, at + 3, 1)
            arguments = index_at(load(registers, abi.ARGUMENTS, 1))
            for n in range(count):
                store(arguments, n, load(registers, load(commands, at + 4 + n, 1), 1))
            dispatch(pool, registers, load(registers, first, 1), load(registers, second, 1))
            at = at + 4 + count
        elif opcode == abi.RETURN:
            store(registers, abi.POSITION, abi.FINISHED)
            return abi.FINISHED
        elif load(registers, first, 1) != 0:
            at = at + 3
        elif opcode == abi.ASK_UNLESS:
            store(registers, abi.POSITION, at + 3)
            return second
        elif jumps < _JUMPS_PER_PAUSE and call_host(pool, layout.CLOCK) == started:
            at, jumps = second, jumps + 1
        else:
            store(registers, abi.POSITION, second)
            return abi.PAUSED


@function
def copy_bytes(source: Bytes, target: Bytes, start: Int, stop: Int) -> None:
    """Copies a range whose start is a multiple of 64."""
    whole = stop - (stop & 63)
    for at in range(start, whole, 64):
        store(target, at, load(source, at, 64))
    for at in range(whole, stop):
        store(target, at, load(source, at, 1))


@function
def copy(task: Int, scratch: Bytes, size: Int, source: Bytes, target: Bytes) -> None:
    if address_of(source) == address_of(target):  # A result has taken a donor's bytes.
        return
    start = task * abi.COPY_BYTES_PER_TASK
    copy_bytes(source, target, start, minimum(start + abi.COPY_BYTES_PER_TASK, size))
